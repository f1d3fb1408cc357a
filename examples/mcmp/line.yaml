# The public "multistage continuous-flow manufacturing process" data of Liveline Technologies: a real line,
# logged once a second. Each row counts as one part.
#
# The column names give the roles: .C. is a control. Ambient conditions and raw materials are noises, and the
# other .U. columns are states. The quality indices are those for which at most a fifth of the readings are
# zero, which is how the gauge reports a dropout. The data gives no tolerances, and many of its listed targets
# were never reached, so none are set here.
name: mcmp
time: time_stamp
stages:
  - name: stage1
    signals:
      AmbientConditions.AmbientHumidity.U.Actual: {role: noise}
      AmbientConditions.AmbientTemperature.U.Actual: {role: noise}
      Machine1.RawMaterial.Property1: {role: noise}
      Machine1.RawMaterial.Property2: {role: noise}
      Machine1.RawMaterial.Property3: {role: noise}
      Machine1.RawMaterial.Property4: {role: noise}
      Machine1.RawMaterialFeederParameter.U.Actual: {role: state}
      Machine1.Zone1Temperature.C.Actual: {role: control}
      Machine1.Zone2Temperature.C.Actual: {role: control}
      Machine1.MotorAmperage.U.Actual: {role: state}
      Machine1.MotorRPM.C.Actual: {role: control}
      Machine1.MaterialPressure.U.Actual: {role: state}
      Machine1.MaterialTemperature.U.Actual: {role: state}
      Machine1.ExitZoneTemperature.C.Actual: {role: control}
      Machine2.RawMaterial.Property1: {role: noise}
      Machine2.RawMaterial.Property2: {role: noise}
      Machine2.RawMaterial.Property3: {role: noise}
      Machine2.RawMaterial.Property4: {role: noise}
      Machine2.RawMaterialFeederParameter.U.Actual: {role: state}
      Machine2.Zone1Temperature.C.Actual: {role: control}
      Machine2.Zone2Temperature.C.Actual: {role: control}
      Machine2.MotorAmperage.U.Actual: {role: state}
      Machine2.MotorRPM.C.Actual: {role: control}
      Machine2.MaterialPressure.U.Actual: {role: state}
      Machine2.MaterialTemperature.U.Actual: {role: state}
      Machine2.ExitZoneTemperature.C.Actual: {role: control}
      Machine3.RawMaterial.Property1: {role: noise}
      Machine3.RawMaterial.Property2: {role: noise}
      Machine3.RawMaterial.Property3: {role: noise}
      Machine3.RawMaterial.Property4: {role: noise}
      Machine3.RawMaterialFeederParameter.U.Actual: {role: state}
      Machine3.Zone1Temperature.C.Actual: {role: control}
      Machine3.Zone2Temperature.C.Actual: {role: control}
      Machine3.MotorAmperage.U.Actual: {role: state}
      Machine3.MotorRPM.C.Actual: {role: control}
      Machine3.MaterialPressure.U.Actual: {role: state}
      Machine3.MaterialTemperature.U.Actual: {role: state}
      Machine3.ExitZoneTemperature.C.Actual: {role: control}
      FirstStage.CombinerOperation.Temperature1.U.Actual: {role: state}
      FirstStage.CombinerOperation.Temperature2.U.Actual: {role: state}
      FirstStage.CombinerOperation.Temperature3.C.Actual: {role: control}
    quality:
      Stage1.Output.Measurement0.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement2.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement3.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement4.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement8.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement9.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement10.U.Actual: {unit: mm, missing: [0]}
      Stage1.Output.Measurement13.U.Actual: {unit: mm, missing: [0]}
  - name: stage2
    signals:
      Machine4.Temperature1.C.Actual: {role: control}
      Machine4.Temperature2.C.Actual: {role: control}
      Machine4.Pressure.C.Actual: {role: control}
      Machine4.Temperature3.C.Actual: {role: control}
      Machine4.Temperature4.C.Actual: {role: control}
      Machine4.Temperature5.C.Actual: {role: control}
      Machine4.ExitTemperature.U.Actual: {role: state}
      Machine5.Temperature1.C.Actual: {role: control}
      Machine5.Temperature2.C.Actual: {role: control}
      Machine5.Temperature3.C.Actual: {role: control}
      Machine5.Temperature4.C.Actual: {role: control}
      Machine5.Temperature5.C.Actual: {role: control}
      Machine5.Temperature6.C.Actual: {role: control}
      Machine5.ExitTemperature.U.Actual: {role: state}
    quality:
      Stage2.Output.Measurement0.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement1.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement2.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement3.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement5.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement6.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement7.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement8.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement10.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement11.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement12.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement13.U.Actual: {unit: mm, missing: [0]}
      Stage2.Output.Measurement14.U.Actual: {unit: mm, missing: [0]}
