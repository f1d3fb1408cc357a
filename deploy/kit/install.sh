#!/usr/bin/env bash
# Installs or upgrades Koopline from this kit, with no network. It is safe to run again.
#
#   sudo bash install.sh [LINE...]    install this release, and set up any lines named
#   sudo bash install.sh --rollback   go back to the release before
#
# With ROOT set, files go below that folder, and no user or service is touched.
set -euo pipefail
umask 022

kit=$(cd "$(dirname "$0")" && pwd)
root=${ROOT:-}
home=$root/opt/koopline
python=${PYTHON:-python3}

fail() {
    echo "Error: $*" >&2
    exit 1
}

has_systemd() { [ -z "$root" ] && [ -d /run/systemd/system ]; }

# A rename is atomic, so a power cut leaves the link on one release or the other.
point() {
    ln -sfn "$2" "$home/$1.new"
    mv -T "$home/$1.new" "$home/$1"
}

unpack() {
    local release=$1 version wheels
    [ -e "$release/complete" ] && return
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') || fail "Python 3 is not installed."
    [ -e "$kit/requirements-$version.txt" ] || fail "This kit has no wheels for Python $version. Build one that has."
    rm -rf "$release"
    # JetPack's Python comes without pip, so the kit's own wheel of it does the installing.
    "$python" -m venv --without-pip "$release"
    wheels=("$kit"/wheels/pip-*.whl)
    "$release/bin/python" "${wheels[0]}/pip" --isolated install --quiet --no-index --no-deps --no-cache-dir \
        --disable-pip-version-check --find-links "$kit/wheels" --requirement "$kit/requirements-$version.txt"
    "$release/bin/python" -c 'import koopline_edge.daemon.service' || fail "The new release does not load. Nothing was changed."
    cp "$kit/koopline@.service" "$kit/install.sh" "$release/"
    sync -f "$release"
    touch "$release/complete"
}

running_lines() {
    has_systemd || return 0
    systemctl list-units --plain --no-legend --state=active,activating 'koopline@*' | cut -d ' ' -f 1
}

# Makes a release the current one, and restarts the given units on it.
activate() {
    point current "$1"
    shift
    install -D -m 644 "$home/current/koopline@.service" "$root/etc/systemd/system/koopline@.service"
    mkdir -p "$root/usr/local/bin"
    ln -sfn "$home/current/bin/koopline-edge" "$root/usr/local/bin/koopline-edge"
    has_systemd || return 0
    systemctl daemon-reload
    [ $# = 0 ] || systemctl restart "$@"
}

switch_to() {
    local release=$1 before earlier units
    before=$(readlink "$home/current" || true)
    if [ "$before" = "$release" ]; then
        activate "$release"
        return
    fi
    mapfile -t units < <(running_lines)
    earlier=$(readlink "$home/previous" || true)
    # First, so that there is a way back even if the power goes while the lines restart.
    [ -z "$before" ] || point previous "$before"
    if ! activate "$release" "${units[@]}"; then
        if [ -n "$earlier" ]; then point previous "$earlier"; else rm -f "$home/previous"; fi
        [ -n "$before" ] && activate "$before" "${units[@]}"
        fail "A line did not start on that release, so the one before is back. See: journalctl -u 'koopline@*'"
    fi
}

remove_old_releases() {
    local release
    for release in "$home"/releases/*; do
        [ "$release" -ef "$home/current" ] || [ "$release" -ef "$home/previous" ] || rm -rf "$release"
    done
}

set_up_line() {
    local user=koopline-$1 settings=$root/etc/koopline/$1 state=$root/var/lib/koopline/$1
    mkdir -p "$settings" "$state"
    [ -e "$settings/site.yaml" ] || sed "s|@STATE@|$state|" "$kit/site.yaml" >"$settings/site.yaml"
    chmod 2750 "$settings"
    chmod 700 "$state"
    if [ -z "$root" ]; then
        id "$user" >/dev/null 2>&1 ||
            useradd --system --user-group --no-create-home --home-dir "$state" --shell /usr/sbin/nologin "$user"
        # A Jetson's GPU belongs to these groups.
        for group in video render; do
            if getent group "$group" >/dev/null; then usermod --append --groups "$group" "$user"; fi
        done
        chown -R "root:$user" "$settings"
        chown -R "$user:$user" "$state"
    fi
    echo "Line $1: its settings are in $settings/site.yaml."
}

[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail "Run this with sudo."
mkdir -p "$home/releases"
exec 9>"$home/lock"
flock --nonblock 9 || fail "Another installation is running."

if [ "${1:-}" = --rollback ]; then
    [ -e "$home/previous/complete" ] || fail "There is no earlier release to go back to."
    switch_to "$(readlink "$home/previous")"
else
    for line in "$@"; do
        [[ $line =~ ^[a-z0-9][a-z0-9_-]{0,22}$ ]] || fail "Name a line with up to 23 of a-z, 0-9, - and _, not '$line'."
    done
    (cd "$kit" && sha256sum --quiet --check SHA256SUMS) || fail "The kit is damaged or incomplete. Copy it again."
    [ "$(cat "$kit/MACHINE")" = "$(uname -m)" ] || fail "This kit is for $(cat "$kit/MACHINE"), and this box is $(uname -m)."
    # A release is bound to the Python that made it, which an upgrade of the system replaces.
    release=$home/releases/$({ cat "$kit/SHA256SUMS" && "$python" --version | cut -d . -f 1,2; } | sha256sum | cut -c 1-12)
    unpack "$release"
    switch_to "$release"
    remove_old_releases
    for line in "$@"; do set_up_line "$line"; done
fi
echo "Release $(basename "$(readlink "$home/current")") is in use."
