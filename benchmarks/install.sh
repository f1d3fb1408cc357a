#!/usr/bin/env bash
# Follows docs/install.md in a clean Debian 12 that has systemd and no network, then upgrades and goes back.
# Run it as root with debootstrap and systemd-nspawn installed: benchmarks/install.sh [EXISTING_CLEAN_ROOT]
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
box=$scratch/box
trap 'kill "${container:-}" 2>/dev/null && wait; rm -rf "$scratch"' EXIT

if [ $# = 1 ]; then
    cp -a "$1" "$box"
else
    debootstrap --variant=minbase --include=python3,mosquitto,mosquitto-clients,sudo,systemd,dbus bookworm "$box" >/dev/null
fi
echo "127.0.0.1 localhost box" >>"$box/etc/hosts"
echo box >"$box/etc/hostname"
deploy/make-kit x86-64 --python 3.11 -o "$box/root/kit"
python -c "import pathlib, tests.support.seals as s; s.train_model(pathlib.Path('$box/root/model.koop'))"

cat >"$box/root/trial" <<'TRIAL'
set -euo pipefail
site=/etc/koopline/extruder/site.yaml
# Sends a part at one stage, and fails unless its estimate is `ok`.
estimate() {
    mosquitto_sub -t "koopline/seals/estimate/$1" -C 1 -W 20 >answer &
    sleep 1
    mosquitto_pub -q 1 -t "koopline/seals/in/$1" -m "{\"part\": \"A\", \"values\": {$2}}"
    wait $!
    grep -o '"stage":"[a-z]*","model":"[0-9a-f]*","status":"ok"' answer
}
another_release() {
    cp -r kit "$1" && sed -i "$2" "$1/koopline@.service"
    (cd "$1" && cut -c 67- ../kit/SHA256SUMS | xargs -d '\n' sha256sum >SHA256SUMS)
}

systemctl is-system-running --wait
cd /root
(cd kit && sudo bash install.sh extruder)
sudo install -m 640 model.koop /etc/koopline/extruder/model.koop
sudo -u koopline-extruder koopline-edge check $site
sudo systemctl enable --now koopline@extruder
estimate mixing '"RotorSpeed": 45, "PolymerViscosity": 55, "Humidity": 45, "MixerPower": 180, "DumpTemperature": 140'

another_release newer 's/RestartSec=2/RestartSec=1/' && sudo bash newer/install.sh
another_release broken 's|^ExecStart=.*|ExecStart=/bin/false|'
if sudo bash broken/install.sh; then exit 1; fi
sudo bash /opt/koopline/current/install.sh --rollback
estimate extrusion '"ScrewSpeed": 30, "BarrelTemperature": 80, "CoolingWater": 18, "MeltTemperature": 102, "MeltPressure": 150, "MotorCurrent": 53'

kill -STOP "$(systemctl show -P MainPID koopline@extruder)"
sleep 45
journalctl -u koopline@extruder | grep "Failed with result 'watchdog'"
sudo -u koopline-extruder koopline-edge status $site | grep "state: online"
echo "Installed, upgraded, refused a broken release, went back, and was restarted by the watchdog."
TRIAL

systemd-nspawn --quiet --directory "$box" --private-network --register=no --keep-unit --boot --console=pipe </dev/null &>/dev/null &
container=$!
sleep 10
nsenter --target "$(pgrep --parent $container)" --all env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin bash /root/trial
