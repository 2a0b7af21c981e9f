#!/bin/sh
# Installs or upgrades Hexling from this folder, and keeps /etc/hexling and /var/lib/hexling.
# Each release gets a folder of its own, and a link chooses among them, so a failure leaves the old one in force.
set -eu
umask 022

fail() {
  echo "install.sh: $1" >&2
  exit "${2:-1}"
}

usage='usage: install.sh [--prefix FOLDER (default: /opt/hexling)] [--root FOLDER (an image to install into)]'
prefix=/opt/hexling
root=
while [ $# -gt 0 ]; do
  case $1:$# in
    --prefix:[!1]) prefix=${2%/} ;;
    --root:[!1]) root=$(cd "$2" 2>/dev/null && pwd) || fail "$2 is not a folder. Make it first." 2 ;;
    --help:* | -h:*) echo "$usage" && exit 0 ;;
    *) fail "$usage" 2 ;;
  esac
  shift 2
done
root=${root%/}
# It goes into the unit, where spaces, quotes and % mean something.
case $prefix in
  '' | [!/]* | *[!A-Za-z0-9/._-]*) fail '--prefix must be an absolute path of letters, digits and ._-' 2 ;;
esac

source=$(dirname "$(readlink -f "$0")")
home=$root$prefix
release=releases/$(cat "$source/release")
[ -n "$root" ] || [ "$(id -u)" = 0 ] || fail 'This needs root. Run it with sudo.'

# Against a power cut on a board. An image is written out later as a whole.
flush() {
  [ -n "$root" ] || sync
}

copy_release() {
  (cd "$source" && sha256sum -c SHA256SUMS >/dev/null 2>&1) || fail 'The archive is damaged. Copy and unpack it again.'
  rm -rf "$home/releases/unfinished"
  if ! { mkdir -p "$home/releases" && cp -R "$source" "$home/releases/unfinished"; }; then
    rm -rf "$home/releases/unfinished"
    fail "Cannot copy to $home. Make room there, or give a writable --prefix."
  fi
  chmod -R go=u-w "$home/releases/unfinished"
  flush
  mv "$home/releases/unfinished" "$home/$release"
}

add_user() {
  if command -v systemd-sysusers >/dev/null; then
    systemd-sysusers --root="$root/" "$root/etc/sysusers.d/hexling.conf"
    return
  fi
  command -v useradd >/dev/null || fail 'Neither systemd-sysusers nor useradd is here. Add one to the image.'
  for group in hexling render fastrpc dmaheap; do
    grep -q "^$group:" "$root/etc/group" || groupadd ${root:+--root "$root"} --system "$group"
  done
  grep -q '^hexling:' "$root/etc/passwd" ||
    useradd ${root:+--root "$root"} --system --gid hexling --home-dir /var/lib/hexling --shell /bin/false hexling
}

# put DESTINATION, with the contents on stdin: whole or not at all.
put() {
  mkdir -p "$(dirname "$1")"
  cat >"$1.new"
  flush
  mv "$1.new" "$1"
}

# point LINK TARGET
point() {
  ln -sfn "$2" "$1.new"
  mv -T "$1.new" "$1" 2>/dev/null || { rm "$1.new" && ln -sfn "$2" "$1"; }
}

[ -d "$home/$release" ] || copy_release
[ -n "$root" ] || "$home/$release/bin/hexling" --version >/dev/null ||
  fail "This release does not run here. It needs a 64-bit Arm system, and $prefix mounted without noexec."

unit=/etc/systemd/system/hexling.service
[ -e "$root$unit" ] && first= || first=yes
[ "$(readlink "$root$unit")" = /dev/null ] && masked=yes || masked=
put "$root/etc/sysusers.d/hexling.conf" <"$source/systemd/hexling.sysusers"
put "$root/etc/udev/rules.d/60-hexling.rules" <"$source/systemd/60-hexling.rules"
[ -e "$root/etc/hexling/hexling.yaml" ] || put "$root/etc/hexling/hexling.yaml" <"$source/systemd/hexling.yaml"
add_user

previous=$(readlink "$home/current" || true)
if [ "$previous" != "$release" ]; then
  [ -z "$previous" ] || point "$home/previous" "$previous"
  point "$home/current" "$release"
fi
for each in "$home"/releases/*; do
  case releases/${each##*/} in "$release" | "$(readlink "$home/previous" || true)") ;; *) rm -rf "$each" ;; esac
done

[ -n "$masked" ] ||
  sed -e "s|/usr/bin/hexling|$prefix/current/bin/hexling|" -e "s|/usr/lib/hexling|$prefix/current|" \
    "$source/systemd/hexling.service" | put "$root$unit"
if [ -n "$first" ]; then
  mkdir -p "$root/etc/systemd/system/multi-user.target.wants"
  ln -sfn "$unit" "$root/etc/systemd/system/multi-user.target.wants/hexling.service"
fi
{ mkdir -p "$root/usr/local/bin" && ln -sfn "$prefix/current/bin/hexling" "$root/usr/local/bin/hexling"; } 2>/dev/null ||
  echo "/usr is read-only, so the command is $prefix/current/bin/hexling"

if [ -z "$root" ] && [ -d /run/systemd/system ]; then
  udevadm control --reload || true
  udevadm trigger --sysname-match='fastrpc-*' --sysname-match='kgsl-*' --sysname-match='renderD*' \
    --sysname-match=system || true
  systemctl daemon-reload
  [ -n "$masked" ] || systemctl --no-block try-restart hexling.service
fi
echo "Installed $home/$release"
[ -z "$masked" ] || echo 'The service is masked. To run it, unmask it and install again.'
[ -z "$first" ] || echo 'Name your broker in /etc/hexling/hexling.yaml, then run: systemctl start hexling'
