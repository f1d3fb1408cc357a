# An iron-ore flotation plant, one row an hour: flotation_hourly.csv.
# E. Magalhães Oliveira, Kaggle edumagalhaes/quality-prediction-in-a-mining-process.
# The data gives no targets or limits. The roles are a reading of the column names, not the plant's word.
name: flotation
time: TS
stages:
  - name: flotation
    signals:
      "% Iron Feed": {role: noise, unit: "%"}
      "% Silica Feed": {role: noise, unit: "%"}
      Starch Flow: {role: control}
      Amina Flow: {role: control}
      Ore Pulp Flow: {role: control}
      Ore Pulp pH: {}
      Ore Pulp Density: {}
      Flotation Column 01 Air Flow: {role: control}
      Flotation Column 02 Air Flow: {role: control}
      Flotation Column 03 Air Flow: {role: control}
      Flotation Column 04 Air Flow: {role: control}
      Flotation Column 05 Air Flow: {role: control}
      Flotation Column 06 Air Flow: {role: control}
      Flotation Column 07 Air Flow: {role: control}
      Flotation Column 01 Level: {role: control}
      Flotation Column 02 Level: {role: control}
      Flotation Column 03 Level: {role: control}
      Flotation Column 04 Level: {role: control}
      Flotation Column 05 Level: {role: control}
      Flotation Column 06 Level: {role: control}
      Flotation Column 07 Level: {role: control}
    # Both are lab results on the same sample, so neither is an input for the other.
    quality:
      "% Iron Concentrate": {goal: max, unit: "%"}
      "% Silica Concentrate": {goal: min, unit: "%"}
