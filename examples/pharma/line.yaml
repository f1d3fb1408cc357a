# Tablet batches, one row each: Process.csv and Laboratory.csv, joined on batch.
# Žagar and Mihelič, Scientific Data 9, 99 (2022).
# The data gives no targets or limits. The roles are a reading of the column names, not the plant's word.
# Left out: the *_batch lot numbers, strength and size (which follow from code), start, batch_yield (known
# only afterwards), and the last six columns of Process.csv, which repeat the lab results.
name: tablets
part: batch
product: code
stages:
  - name: materials
    signals:
      code: {role: noise, categorical: true}
      api_code: {role: noise, categorical: true}
      api_water: {role: noise}
      api_total_impurities: {role: noise}
      api_l_impurity: {role: noise}
      api_content: {role: noise}
      api_ps01: {role: noise}
      api_ps05: {role: noise}
      api_ps09: {role: noise}
      lactose_water: {role: noise}
      lactose_sieve0045: {role: noise}
      lactose_sieve015: {role: noise}
      lactose_sieve025: {role: noise}
      smcc_water: {role: noise}
      smcc_td: {role: noise}
      smcc_bd: {role: noise}
      smcc_ps01: {role: noise}
      smcc_ps05: {role: noise}
      smcc_ps09: {role: noise}
      starch_ph: {role: noise}
      starch_water: {role: noise}
  - name: compression
    signals:
      tbl_speed_mean: {role: control}
      tbl_speed_change: {}
      tbl_speed_0_duration: {}
      total_waste: {}
      startup_waste: {}
      weekend: {role: noise, categorical: true}
      fom_mean: {role: control}
      fom_change: {}
      SREL_startup_mean: {}
      SREL_production_mean: {}
      SREL_production_max: {}
      main_CompForce mean: {role: control}
      main_CompForce_sd: {}
      main_CompForce_median: {}
      pre_CompForce_mean: {role: control}
      tbl_fill_mean: {role: control}
      tbl_fill_sd: {}
      cyl_height_mean: {}
      stiffness_mean: {}
      stiffness_max: {}
      stiffness_min: {}
      ejection_mean: {}
      ejection_max: {}
      ejection_min: {}
      Startup_tbl_fill_maxDifference: {}
      Startup_main_CompForce_mean: {}
      Startup_tbl_fill_mean: {}
      tbl_min_thickness: {}
      tbl_max_thickness: {}
      tbl_min_weight: {}
      tbl_max_weight: {}
      tbl_rsd_weight: {}
      tbl_min_hardness: {}
      tbl_max_hardness: {}
      tbl_av_hardness: {}
      tbl_max_diameter: {}
      tbl_tensile: {}
      tbl_yield: {}
  - name: coating
    signals:
      fct_min_thickness: {}
      fct_max_thickness: {}
      fct_rsd_weight: {}
      fct_min_hardness: {}
      fct_max_hardness: {}
      fct_av_hardness: {}
      fct_max_diameter: {}
      fct_tensile: {}
    quality:
      dissolution_av: {goal: max}
      dissolution_min: {goal: max}
      resodual_solvent: {goal: min}
      impurities_total: {goal: min}
      impurity_o: {goal: min}
      impurity_l: {goal: min}
