# Runs under systemd in a guest: installs the package, and takes the service through its life.

# Waits until the metrics at an address have a line that matches.
await() {
    until wget -qO metrics "http://$1:10479/metrics" && grep -q "$2" metrics; do
        systemctl is-active --quiet fnpmu
        sleep 1
    done
}
property() {
    systemctl show --value --property "$1" fnpmu
}

# The server is stripped, runs as a user of its own, and has an escape in its name and an alias.
cd /etc/systemd/system
cat > 'my\x2dapp.service' <<'END'
[Service]
DynamicUser=yes
ExecStart=/bin/sh -c 'sleep 9999 | server'
END
ln -s 'my\x2dapp.service' shop.service
dpkg --force-depends --force-bad-path --install /fnpmu.deb
mkdir fnpmu.service.d
cat > fnpmu.service.d/doctor.conf <<'END'
[Service]
ExecStartPre=/usr/bin/fnpmu doctor
END
cd /tmp
cat > /etc/fnpmu/fnpmu.yml <<'END'
events: page-faults
max_overhead: 50%
targets:
  - {name: escaped, unit: my\x2dapp, functions: handle_request}
END
echo 'ARGS=--web.listen-address=:10479' > /etc/default/fnpmu
systemctl daemon-reload
systemctl start shop fnpmu
await 127.0.0.1 '^fnpmu_events_total.*escaped.* [1-9]'
await '[::1]' '^fnpmu_events_total'
pid=$(property MainPID)
echo "niceness: $(grep -h fnpmu-probes /proc/"$pid"/task/*/stat | cut -d' ' -f19)"

echo '  - {name: aliased, unit: shop, functions: handle_request}' >> /etc/fnpmu/fnpmu.yml
systemctl reload fnpmu
await 127.0.0.1 '^fnpmu_events_total.*aliased.* [1-9]'
echo 'mistake: 1' >> /etc/fnpmu/fnpmu.yml
systemctl reload fnpmu && exit 1
await 127.0.0.1 '^fnpmu_config_last_reload_successful 0'
[ "$(property MainPID)" = "$pid" ]

systemctl stop fnpmu
echo "stopped: $(property Result) $(property ExecMainStatus)"
journalctl --no-pager --output cat --unit fnpmu
systemctl is-active shop
dpkg --force-bad-path --remove fnpmu
echo "removed: $(property LoadState)"
