# Parts arrive on koopline/mcmp/in/stage1 and koopline/mcmp/in/stage2.
model: model.koop
state: state/
mqtt: {host: 127.0.0.1, port: 1883}
