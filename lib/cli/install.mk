# SPDX-License-Identifier: MIT OR Apache-2.0
# Wireshark loads the dissector unasked when LIBDIR is the distribution's own.

files += $(call into,$(LIBDIR)/wireshark/plugins,lib/cli/wireshark/rdmafd.lua)
files += $(call into,$(DATADIR)/rdmafd,lib/cli/monitoring/*)
files += $(call into,$(PREFIX)/lib/systemd/system,packaging/*.service)
