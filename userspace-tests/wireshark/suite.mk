# SPDX-License-Identifier: MIT OR Apache-2.0
# The Wireshark dissector. It reads a capture that capture.sh made, since tshark is slow in a guest.

product := cli
host-tests := dissector.sh
