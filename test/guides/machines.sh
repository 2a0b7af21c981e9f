#!/bin/bash
# Stands in for the programs with which the guides reach other machines, and is linked under each of their names.
# A machine is a folder in $MACHINES, and a service is a process of this user. Owners of files are not set.
set -euo pipefail
root=$MACHINES/${MACHINE:-workstation}

in_root() { sed -E "s#(^|[ =\"'])/(etc|usr/bin|var)/#\1$root/\2/#g"; }

stop() {
  [ -e "$root/pid" ] || return 0
  kill -TERM -- "-$(cat "$root/pid")"
  flock "$root/running" rm "$root/pid"
}

# start LOG READY COMMAND: in a process group of its own, which holds a lock while it lives.
start() {
  mkdir -p "$(dirname "$1")"
  : >"$1"
  setsid flock "$root/running" bash -c "$3" >>"$1" 2>&1 </dev/null &
  echo $! >"$root/pid"
  until grep -q "$2" "$1"; do
    kill -0 $! || { cat "$1" && exit 1; }
    sleep 0.1
  done
}

start_hexling() {
  unit=$root/usr/lib/systemd/system/hexling.service
  export STATE_DIRECTORY=$root/var/lib/hexling $(sed -n 's/^Environment=//p' "$unit")
  # 75 asks for a restart. Any other failure ends the test.
  start "$root/journal" '"Ready"' "while node $(sed -n 's/^ExecStart=//p' "$unit" | in_root); [ \$? = 75 ]; do :; done"
  until grep -q '"Connected"' "$root/journal"; do sleep 0.1; done
}

configure_mosquitto() {
  mkdir -p "$root/var/lib/mosquitto"
  { echo "user $(id -un)" && echo 'persistence_location /var/lib/mosquitto/' && cat "$root"/etc/mosquitto/conf.d/*.conf; } |
    in_root >"$root/mosquitto.conf"
}

case ${0##*/} in
  ssh)
    # A tunnel: the board's port is this machine's already.
    [ "$1" != -fN ] || exit 0
    [ "$1" != -t ] || shift
    export MACHINE=$1
    root=$MACHINES/$1
    shift
    mkdir -p "$root/home" && cd "$root/home"
    unset HEXLING_CONFIG HEXLING_KEY
    PATH=$root/usr/bin:$PATH exec bash -c "$(in_root <<<"$*")"
    ;;
  scp)
    to=${*: -1}
    mkdir -p "$MACHINES/${to%%:*}/home"
    exec cp "${@:1:$#-1}" "$MACHINES/${to%%:*}/home/${to#*:}"
    ;;
  sudo)
    case $1 in
      install) exec install $(sed -E 's/-[og] \w+ //g' <<<"${*:2}") ;;
      chown) exec test -e "$3" ;;
      apt | systemctl | systemd-run | journalctl | tee | tail) exec "$@" ;;
      *) echo "No stand-in for: sudo $*" >&2 && exit 1 ;;
    esac
    ;;
  apt)
    case $* in
      'install mosquitto') mkdir -p "$root/etc/mosquitto/conf.d" ;;
      'install '*.deb)
        [ ! -e "$root/usr/bin/hexling" ] || exit 0
        dpkg-deb --extract "$2" "$root"
        # Spares each board the download.
        mkdir -p "$root/var/lib/hexling" && ln -s "$MODELS" "$root/var/lib/hexling/models"
        ;;
      *) dpkg --status "${@:2}" >/dev/null ;;
    esac
    ;;
  systemctl)
    case $* in
      'enable hexling') ;;
      'enable --now hexling' | 'restart hexling') stop && start_hexling ;;
      'restart mosquitto')
        stop && configure_mosquitto
        start "$root/var/log/mosquitto/mosquitto.log" ' running' "echo \$\$ >$root/broker; exec $MOSQUITTO -c $root/mosquitto.conf"
        ;;
      'reload mosquitto') [ ! -e "$root/pid" ] || { configure_mosquitto && kill -HUP "$(cat "$root/broker")"; } ;;
      *) echo "No stand-in for: systemctl $*" >&2 && exit 1 ;;
    esac
    ;;
  systemd-run) STATE_DIRECTORY=$root/var/lib/hexling exec "${@: -2}" ;;
  journalctl) tail -n 20 "$root/journal" ;;
esac
