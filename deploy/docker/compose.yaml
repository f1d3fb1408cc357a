# A line with a broker of its own. Run ./make-secrets first, and put the model in ./site.
services:
  broker:
    image: eclipse-mosquitto:2.0.20
    restart: unless-stopped
    ports:
      # Name the plant-side address here to let machines in.
      - "${BROKER_ADDRESS:-127.0.0.1}:8883:8883"
    volumes:
      - ./mosquitto:/mosquitto/config:ro
      - ./secrets/broker:/mosquitto/secrets:ro
      - broker-data:/mosquitto/data

  koopline:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile.cpu
    restart: unless-stopped
    depends_on: [broker]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ./site:/etc/koopline:ro
      - ./secrets/koopline:/run/secrets:ro
      - state:/var/lib/koopline

volumes:
  broker-data:
  state:
