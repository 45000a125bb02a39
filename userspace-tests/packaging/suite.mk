# SPDX-License-Identifier: MIT OR Apache-2.0
# Installing from source and from packages, as a user would.

host-tests := install.sh kdir.sh apt.sh arm64.sh
guest-tests := deb.sh systemd.sh apt-boot.sh
deadline := 600

# The packages bring the product, and replace the module.
product := none
install.sh.product := cli capi preload
systemd.sh.product := cli preload
systemd.sh.needs :=
soak-only := systemd.sh
alone := deb.sh systemd.sh
# In a soak the guest compiles the module too, which is slow under emulation.
soak := deb.sh
deb.sh.needs := dkms

# apt installs two of Debian's kernels, and DKMS makes the Rust metadata of each.
on-request := apt.sh apt-boot.sh
apt.sh.needs := debs
apt.sh.deadline := 3600
apt-boot.sh.product := cli

on-request += arm64.sh
arm64.sh.deadline := 3600

.PHONY: debs dkms
debs:
	rm -rf $(out)/debs
	cd $(top) && MAKEFLAGS= PRODUCT='cli capi preload' packaging/deb.sh $(out)/debs

dkms: debs
	./dkms-build.sh $(out)/debs/rdmafd-dkms_*.deb $(out)/dkms

lint::
	@grep -qx "PACKAGE_VERSION=\"$$(make -s -C $(top) version)\"" $(top)/dkms.conf || \
		{ echo 'dkms.conf and Cargo.toml differ on the version' >&2; exit 1; }
