# The line of line.yaml as a plant would run it: from tags alone, with no part ids. Each second of flow is one
# part, and it reaches the second stage after a fixed transport delay. The data neither states nor shows that
# delay, so the one here is only an illustration.
name: mcmp
time: time_stamp
stages:
  - name: stage1
    track: {every: 1s}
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
    track: {after: 10s}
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
