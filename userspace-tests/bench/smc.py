# SPDX-License-Identifier: MIT OR Apache-2.0
"""SMC's generic netlink family. The numbers are those of <linux/smc.h>."""

import os
import socket
import struct
import sys

NETLINK_GENERIC = 16
NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP = 0x1, 0x4, 0x300
NLMSG_ERROR, NLMSG_DONE = 2, 3
GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 16, 3, 1, 2

GET_LGR_SMCR, GEN_LGR_SMCR, SNDBUF_ALLOC, RMB_ALLOC = 2, 2, 12, 13
GET_FBACK_STATS, GEN_FBACK_STATS, RSN_CODE, RSN_CNT = 8, 8, 4, 5
ADD_UEID, REMOVE_UEID, EID_TABLE_ENTRY = 10, 11, 1

# SMC-Rv2 joins only hosts that share an enterprise ID.
EID = b"RDMAFD-BENCH".ljust(32) + b"\0"
FALLBACK = "SMC-R fell back to TCP, for reason "


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = struct.unpack_from("HH", data)
        found[kind & 0x3FFF] = data[4:length]
        data = data[(length + 3) & ~3 :]
    return found


def total(nest: bytes, *kinds: int) -> int:
    found = attributes(nest)
    return sum(int.from_bytes(found.get(kind, b""), sys.byteorder) for kind in kinds)


class Smc:
    """Enables SMC-Rv2 until it is closed. Raises OSError without SMC or without root."""

    def __init__(self) -> None:
        # This loads the module.
        socket.socket(43, socket.SOCK_STREAM).close()
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_GENERIC)
        name = attribute(CTRL_ATTR_FAMILY_NAME, b"SMC_GEN_NETLINK\0")
        (family,) = self.ask(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, NLM_F_ACK, name)
        self.family = int.from_bytes(family[CTRL_ATTR_FAMILY_ID], sys.byteorder)
        try:
            self.ask(self.family, ADD_UEID, NLM_F_ACK, attribute(EID_TABLE_ENTRY, EID))
            self.added = True
        except FileExistsError:
            self.added = False

    def close(self) -> None:
        if self.added:
            self.ask(self.family, REMOVE_UEID, NLM_F_ACK, attribute(EID_TABLE_ENTRY, EID))
        self.socket.close()

    def ask(
        self, family: int, command: int, flags: int, body: bytes = b""
    ) -> list[dict[int, bytes]]:
        header = (20 + len(body), family, NLM_F_REQUEST | flags, 0, 0, command, 1, 0)
        self.socket.send(struct.pack("IHHIIBBH", *header) + body)
        answers: list[dict[int, bytes]] = []
        while True:
            data = self.socket.recv(65536)
            while data:
                length, kind = struct.unpack_from("IH", data)
                if kind in (NLMSG_ERROR, NLMSG_DONE):
                    if error := -struct.unpack_from("i", data, 16)[0]:
                        raise OSError(error, os.strerror(error))
                    return answers
                answers.append(attributes(data[20:length]))
                data = data[(length + 3) & ~3 :]

    def fallbacks(self) -> dict[str, float]:
        """Connections of this network namespace that went to TCP, by SMC_CLC_DECL_* code."""
        counts: dict[str, float] = {}
        for answer in self.ask(self.family, GET_FBACK_STATS, NLM_F_DUMP):
            name = f"{FALLBACK}{total(answer[GEN_FBACK_STATS], RSN_CODE):#010x}"
            counts[name] = counts.get(name, 0) + total(answer[GEN_FBACK_STATS], RSN_CNT)
        return counts

    def buffers(self) -> int:
        """Bytes that the host's link groups hold."""
        answers = self.ask(self.family, GET_LGR_SMCR, NLM_F_DUMP)
        return sum(total(answer[GEN_LGR_SMCR], SNDBUF_ALLOC, RMB_ALLOC) for answer in answers)
