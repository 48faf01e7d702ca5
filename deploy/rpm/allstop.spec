# deploy/package gives `version` and `staged`, a tree that is installed and stripped already.
Name: allstop
Version: %{version}
Release: 1
Summary: Cancels a job on every node of a cluster, and proves that it is gone
License: See /usr/share/doc/allstop
# It is loaded at run time, so rpm does not find it.
Requires: libcurl.so.4()(64bit)

%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w9.zstdio

%description
The head, the agent and the command-line client, with systemd units, and a CMake
package of the gRPC API.

%install
cp -a %{staged}/. %{buildroot}

%files
%config(noreplace) /etc/profile.d/zz-allstop.sh
/usr/bin/*
/usr/lib/systemd/system/*
/usr/libexec/allstop
/usr/share/allstop
/usr/share/bash-completion/completions/*
/usr/share/cmake/Allstop
%doc /usr/share/doc/allstop
/usr/share/man/man*/*
/usr/share/zsh/site-functions/*

# These do what the scripts in ../debian do, and for the same reasons. $1 counts the versions that
# will be installed afterwards, or for the first script, are installed now.
%post
[ -d /run/systemd/system ] || exit 0
systemctl --system daemon-reload
[ "$1" = 1 ] || systemctl try-restart allstop-head.service allstop-agent.service

%preun
[ -d /run/systemd/system ] && [ "$1" = 0 ] || exit 0
systemctl --system disable --now allstop-agent.service allstop-head.service || true

%postun
[ -d /run/systemd/system ] && [ "$1" = 0 ] || exit 0
systemctl --system daemon-reload || true
