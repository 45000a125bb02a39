-- SPDX-License-Identifier: MIT OR Apache-2.0
-- A Wireshark dissector for rdmafd's wire protocol on RoCE v2; see docs/protocol.md.
--
-- It runs after Wireshark's InfiniBand dissector, and uses that one's fields. A data packet has
-- nothing that marks it as rdmafd's, so the dissector remembers which queue pairs are.

local rdmafd = Proto("rdmafd", "rdmafd stream")

local MAGIC = "RDFD"
local BTH_SIZE, CONTROL_SIZE, CREDIT_UNIT = 12, 40, 4096
local SEND_ONLY, WRITE_FIRST, WRITE_ONLY_WITH_IMMEDIATE = 4, 6, 11
local RING, OPEN, URGENT = 2, 10, 11
local KINDS = { "UPDATE", "RING", "SWITCH", "FIN", "CLOSE", "RESET", "PING", "STARVED", "DONE", "OPEN", "URGENT" }
local REASONS = {
	"malformed hello", "no common version", "busy", "not allowed", "out of resources",
	"unknown stream",
}
local CALL_MAGIC, CALL_SIZE = "RDFR", 40
local PURPOSES = { "Probe by the initiator", "Probe by the responder", "Resume", "Resumed" }

local field = {
	lowest = ProtoField.uint8("rdmafd.hello.lowest", "Lowest version"),
	highest = ProtoField.uint8("rdmafd.hello.highest", "Highest version"),
	posted = ProtoField.uint16("rdmafd.hello.receives", "Receives posted"),
	features = ProtoField.uint32("rdmafd.hello.features", "Features", base.HEX),
	immediate = ProtoField.bool("rdmafd.hello.immediate", "Write with immediate", 32, nil, 0x1),
	resume = ProtoField.bool("rdmafd.hello.resume", "Resume and reuse", 32, nil, 0x2),
	purpose = ProtoField.uint8("rdmafd.call", "Call", base.DEC, PURPOSES),
	stream = ProtoField.uint64("rdmafd.call.stream", "Stream", base.HEX),
	link = ProtoField.uint64("rdmafd.call.link", "Link"),
	received = ProtoField.uint64("rdmafd.call.received", "Received"),
	port = ProtoField.uint16("rdmafd.open.port", "Port of the initiator"),
	reason = ProtoField.uint8("rdmafd.rejection", "Rejection", base.DEC, REASONS),
	kind = ProtoField.uint8("rdmafd.kind", "Kind", base.DEC, KINDS),
	receives = ProtoField.uint16("rdmafd.receives", "Receives posted again"),
	sent = ProtoField.uint64("rdmafd.sent", "Sent"),
	consumed = ProtoField.uint64("rdmafd.consumed", "Consumed"),
	urgent = ProtoField.uint64("rdmafd.urgent", "Offset of the urgent byte"),
	address = ProtoField.uint64("rdmafd.ring.address", "Ring address", base.HEX),
	key = ProtoField.uint32("rdmafd.ring.key", "Ring key", base.HEX),
	size = ProtoField.uint32("rdmafd.ring.size", "Ring size"),
	length = ProtoField.uint32("rdmafd.data.length", "Length of the write"),
	sent_low = ProtoField.uint32("rdmafd.data.sent", "Sent, modulo 2^20", base.DEC, nil, 0xfffff),
	credit = ProtoField.uint32("rdmafd.data.credit", "Bytes newly consumed"),
}
rdmafd.fields = field

local violation = ProtoExpert.new("rdmafd.violation", "The message breaks the protocol",
	expert.group.PROTOCOL, expert.severity.ERROR)
rdmafd.experts = { violation }

local ib = {}
for _, name in ipairs({
	"bth", "bth.opcode", "bth.destqp", "reth.dmalen", "immdt", "cm.req.localqpn",
	"cm.req.ip_cm.private", "cm.rep.localqpn", "cm.rep.private", "cm.rej.private",
}) do
	ib[name] = Field.new("infiniband." .. name)
end
local ip = { src = Field.new("ip.src"), dst = Field.new("ip.dst") }
local ipv6 = { src = Field.new("ipv6.src"), dst = Field.new("ipv6.dst") }

-- Whether a queue pair is rdmafd's, by its host and number. It is nil until that is known.
local queue_pairs
-- Whether each frame went to one of rdmafd's, since a number may be used again later.
local frames

function rdmafd.init()
	queue_pairs, frames = {}, {}
end

-- `side` is "src" or "dst". Other dissectors overwrite the addresses in pinfo.
local function queue_pair(side, number)
	local host = ip[side]() or ipv6[side]()
	return (host and tostring(host.value) or "") .. " " .. number.value
end

local function has_magic(private)
	return private ~= nil and private.len > #MAGIC and private.range(0, #MAGIC):raw() == MAGIC
end

-- Each dissect_ function fills the tree, and returns a summary.
local function dissect_hello(bytes, tree)
	tree:add(field.lowest, bytes(4, 1))
	tree:add(field.highest, bytes(5, 1))
	tree:add(field.posted, bytes(6, 2))
	local features = tree:add(field.features, bytes(8, 4))
	features:add(field.immediate, bytes(8, 4))
	features:add(field.resume, bytes(8, 4))
	return ("versions %d to %d"):format(bytes(4, 1):uint(), bytes(5, 1):uint())
end

local function dissect_call(bytes, tree)
	tree:add(field.purpose, bytes(4, 1))
	tree:add(field.stream, bytes(8, 8))
	tree:add(field.link, bytes(16, 8))
	tree:add(field.received, bytes(24, 8))
	return ("%s link=%s received=%s"):format(PURPOSES[bytes(4, 1):uint()] or "Unknown call",
		tostring(bytes(16, 8):uint64()), tostring(bytes(24, 8):uint64()))
end

local function dissect_rejection(bytes, tree)
	tree:add(field.reason, bytes(4, 1))
	return "Rejection: " .. (REASONS[bytes(4, 1):uint()] or "unknown reason")
end

local function is_well_formed(bytes)
	local kind, size = bytes(0, 1):uint(), bytes(36, 4):uint()
	local has_port = bytes(4, 2):uint() ~= 0
	if not KINDS[kind] or bytes(1, 1):uint() + bytes(6, 2):uint() ~= 0 or has_port ~= (kind == OPEN) then
		return false
	elseif kind == URGENT then
		return bytes(32, 8):uint64() == UInt64(0)
	elseif kind ~= RING and kind ~= OPEN then
		return bytes(24, 16):bytes():tohex() == ("00"):rep(16)
	end
	for bits = 14, 30 do
		if size == 2 ^ bits then
			return true
		end
	end
	return false
end

local function dissect_control(bytes, tree)
	local kind = bytes(0, 1):uint()
	tree:add(field.kind, bytes(0, 1))
	tree:add(field.receives, bytes(2, 2))
	tree:add(field.sent, bytes(8, 8))
	tree:add(field.consumed, bytes(16, 8))
	local summary = ("%s sent=%s consumed=%s"):format(KINDS[kind] or "Unknown",
		tostring(bytes(8, 8):uint64()), tostring(bytes(16, 8):uint64()))
	if kind == OPEN then
		tree:add(field.port, bytes(4, 2))
	elseif kind == URGENT then
		tree:add(field.urgent, bytes(24, 8))
	end
	if kind == RING or kind == OPEN then
		tree:add(field.address, bytes(24, 8))
		tree:add(field.key, bytes(32, 4))
		tree:add(field.size, bytes(36, 4))
		summary = summary .. " size=" .. bytes(36, 4):uint()
	end
	if not is_well_formed(bytes) then
		tree:add_proto_expert_info(violation)
	end
	return summary
end

-- A write's first packet has its length, and its last has the immediate, if there is one.
local function dissect_write(_, tree)
	local summary, length, immediate = "Data", ib["reth.dmalen"](), ib.immdt()
	if length then
		tree:add(field.length, length.range)
		summary = summary .. " length=" .. length.value
	end
	if immediate then
		local bytes = immediate.range
		tree:add(field.sent_low, bytes)
		tree:add(field.receives, bytes, bytes:bitfield(6, 6))
		tree:add(field.credit, bytes, bytes:bitfield(0, 6) * CREDIT_UNIT)
		summary = summary .. " sent=" .. bytes:bitfield(12, 20)
	end
	return summary
end

local function show(dissect, bytes, pinfo, root, title)
	local tree = root:add(rdmafd, bytes)
	local summary = (title or "") .. dissect(bytes, tree)
	tree:append_text(", " .. summary)
	pinfo.cols.protocol = "RDMAFD"
	pinfo.cols.info:clear_fence()
	pinfo.cols.info = summary
end

local function handshake(title, number, private, pinfo, root)
	local is_call = private ~= nil and private.len >= CALL_SIZE and private.range(0, 4):raw() == CALL_MAGIC
	if number and not pinfo.visited then
		queue_pairs[queue_pair("src", number)] = is_call or has_magic(private)
	end
	if is_call then
		show(dissect_call, private.range, pinfo, root, title)
	elseif has_magic(private) then
		show(dissect_hello, private.range, pinfo, root, title)
	end
end

function rdmafd.dissector(_, pinfo, root)
	local header, opcode = ib.bth(), ib["bth.opcode"]()
	if not opcode then
		return
	end
	handshake("Request: ", ib["cm.req.localqpn"](), ib["cm.req.ip_cm.private"](), pinfo, root)
	handshake("Reply: ", ib["cm.rep.localqpn"](), ib["cm.rep.private"](), pinfo, root)
	if has_magic(ib["cm.rej.private"]()) then
		show(dissect_rejection, ib["cm.rej.private"]().range, pinfo, root)
	end

	local start, control = header.offset + BTH_SIZE, nil
	if opcode.value == SEND_ONLY and header.source:len() >= start + CONTROL_SIZE then
		control = header.source(start, CONTROL_SIZE)
	end
	if not pinfo.visited then
		local target = queue_pair("dst", ib["bth.destqp"]())
		-- Where the capture missed the handshake, a control message is the only evidence.
		if queue_pairs[target] == nil and control and is_well_formed(control) then
			queue_pairs[target] = true
		end
		frames[pinfo.number] = queue_pairs[target]
	end
	if not frames[pinfo.number] then
		return
	elseif control then
		show(dissect_control, control, pinfo, root)
	elseif opcode.value >= WRITE_FIRST and opcode.value <= WRITE_ONLY_WITH_IMMEDIATE then
		show(dissect_write, header.source(start), pinfo, root)
	end
end

register_postdissector(rdmafd)
