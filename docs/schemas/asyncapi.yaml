asyncapi: 3.0.0
info:
  title: Koopline
  version: '1'
  description: The MQTT topics of one line's daemon.
defaultContentType: application/json
channels:
  in:
    address: '{prefix}/{line}/in/{stage}'
    description: Signals and readings.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
      stage:
        description: A stage's name.
    messages:
      in:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./in.json
  estimate:
    address: '{prefix}/{line}/estimate/{stage}'
    description: The quality of a part that has left a stage.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
      stage:
        description: A stage's name.
    messages:
      estimate:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./estimate.json
  alarm:
    address: '{prefix}/{line}/alarm'
    description: A change to an alarm.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
    messages:
      alarm:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./alarm.json
  alarms:
    address: '{prefix}/{line}/alarms'
    description: The active alarms.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
    messages:
      alarms:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./alarms.json
  setpoint:
    address: '{prefix}/{line}/setpoint/{stage}'
    description: A suggestion, to be followed only until `expires`.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
      stage:
        description: A stage's name.
    messages:
      setpoint:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./setpoint.json
  reply:
    address: '{prefix}/{line}/reply'
    description: The controller's answer to a suggestion.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
    messages:
      reply:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./reply.json
  outcome:
    address: '{prefix}/{line}/outcome'
    description: What came of a suggestion.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
    messages:
      outcome:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./outcome.json
  status:
    address: '{prefix}/{line}/status'
    description: The daemon's state and heartbeat, every 2 s.
    parameters:
      prefix:
        description: '`mqtt.prefix` in the site file.'
        default: koopline
      line:
        description: The line's name.
    messages:
      status:
        payload:
          schemaFormat: application/schema+json;version=draft-07
          schema:
            $ref: ./status.json
operations:
  in:
    action: receive
    channel:
      $ref: '#/channels/in'
    bindings:
      mqtt:
        qos: 1
        retain: false
  estimate:
    action: send
    channel:
      $ref: '#/channels/estimate'
    bindings:
      mqtt:
        qos: 1
        retain: false
  alarm:
    action: send
    channel:
      $ref: '#/channels/alarm'
    bindings:
      mqtt:
        qos: 1
        retain: false
  alarms:
    action: send
    channel:
      $ref: '#/channels/alarms'
    bindings:
      mqtt:
        qos: 1
        retain: true
  setpoint:
    action: send
    channel:
      $ref: '#/channels/setpoint'
    bindings:
      mqtt:
        qos: 1
        retain: false
  reply:
    action: receive
    channel:
      $ref: '#/channels/reply'
    bindings:
      mqtt:
        qos: 1
        retain: false
  outcome:
    action: send
    channel:
      $ref: '#/channels/outcome'
    bindings:
      mqtt:
        qos: 1
        retain: false
  status:
    action: send
    channel:
      $ref: '#/channels/status'
    bindings:
      mqtt:
        qos: 1
        retain: true
