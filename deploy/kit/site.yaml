# Copy the trained model beside this file.
model: model.koop
state: @STATE@
mqtt:
  host: 127.0.0.1
  # A broker on another machine needs TLS, or `insecure: true`:
  # tls: {ca: plant-ca.pem}
  # username: NAME
  # password: {file: broker.password}

# The operators' page. Each line on the box needs a port of its own.
# web: {port: 8080}
