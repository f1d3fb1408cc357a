model: model.koop
state: /var/lib/koopline
mqtt:
  host: broker
  tls: {ca: /run/secrets/ca.pem}
  username: koopline
  password: {file: /run/secrets/password}
