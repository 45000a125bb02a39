// SPDX-License-Identifier: MIT OR Apache-2.0
/* What socket options do, and the values that the sweep cannot compare exactly. */
#include "../sockcheck/echo.h"

SERVER(a_mark_is_inherited_after_setuid)
{
	set_option(listener, SOL_SOCKET, SO_MARK, 7), set_option(listener, IPPROTO_IP, IP_TRANSPARENT, 1);
	CHECK(!setuid(65534));
	int fd = (tell(), answer(listener));
	CHECK(option(fd, SOL_SOCKET, SO_MARK) == 7 && option(fd, IPPROTO_IP, IP_TRANSPARENT) == 1);
	FAILS(setsockopt(fd, SOL_SOCKET, SO_MARK, &(int){ 8 }, sizeof(int)), EPERM);
	tell();
}
CLIENT(a_mark_is_inherited_after_setuid) { await(), dial(), await(); }

SERVER(buffer_sizes_are_inherited)
{
	set_option(listener, SOL_SOCKET, SO_SNDBUF, 8192), set_option(listener, SOL_SOCKET, SO_RCVBUF, 9000);
	int fd = (tell(), answer(listener));
	CHECK(option(fd, SOL_SOCKET, SO_SNDBUF) == 16384 && option(fd, SOL_SOCKET, SO_RCVBUF) == 18000);
	tell();
}
CLIENT(buffer_sizes_are_inherited) { await(), dial(), await(); }

/* Java halves the value, and programs size their writes by the result. */
SERVER(half_the_send_buffer_can_be_written) { answer(listener), await(); }
CLIENT(half_the_send_buffer_can_be_written)
{
	int fd = dial(), size = option(fd, SOL_SOCKET, SO_SNDBUF) / 2;
	CHECK(size > 16384);
	put_pattern(fd, 0, size), tell();
}

ECHOED(the_peer_has_one_name)
{
	struct sockaddr_in peer;
	CHECK(!getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &(socklen_t){ sizeof peer }));
	CHECK(!memcmp(&peer, &address, sizeof peer));
	FAILS(getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &peer, &(socklen_t){ sizeof peer + 1 }), EINVAL);
}

ECHOED(tcp_info_has_the_segment_size)
{
	struct tcp_info info;
	CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }));
	CHECK((int)info.tcpi_snd_mss == option(fd, IPPROTO_TCP, TCP_MAXSEG));
}

ECHOED(mapping_packets_is_for_tcp_alone)
{
	struct tcp_zerocopy_receive request = {};
	socklen_t size = sizeof request;
	int result = getsockopt(fd, IPPROTO_TCP, TCP_ZEROCOPY_RECEIVE, &request, &size);
	CHECK(rdma ? result == -1 && errno == EOPNOTSUPP : result == 0);
}

ECHOED(tcp_info_has_the_round_trip_time)
{
	struct tcp_info info;
	CHECK(!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }));
	CHECK(info.tcpi_rtt > 0 && info.tcpi_rtt < WAIT_MS * 1000u && info.tcpi_rttvar > 0);
}

SERVER(a_peek_offset_is_inherited_and_reads_back)
{
	char bytes[2];
	set_option(listener, SOL_SOCKET, SO_PEEK_OFF, 1);
	int fd = (tell(), answer(listener));
	await_bytes(fd, 4);
	CHECK(recv(fd, bytes, 2, MSG_PEEK) == 2 && !memcmp(bytes, "bc", 2));
	CHECK(option(fd, SOL_SOCKET, SO_PEEK_OFF) == 3);
	get(fd, "ab");
	CHECK(option(fd, SOL_SOCKET, SO_PEEK_OFF) == 1);
	set_option(fd, SOL_SOCKET, SO_PEEK_OFF, -1);
	CHECK(recv(fd, bytes, 2, MSG_PEEK) == 2 && !memcmp(bytes, "cd", 2));
	CHECK(option(fd, SOL_SOCKET, SO_PEEK_OFF) == -1);
	tell();
}
CLIENT(a_peek_offset_is_inherited_and_reads_back) { await(), put(dial(), "abcd"), await(); }

static unsigned long long flush_limit(int fd)
{
	struct rdmafd_option request = { .name = RDMAFD_OPT_LINGER };
	CHECK(!ioctl(fd, RDMAFD_IOC_GET_OPTION, &request));
	return request.value;
}

SERVER(turning_linger_off_restores_the_flush)
{
	int fd = answer(listener);
	await(), get(fd, "last"), get_eof(fd);
}
CLIENT(turning_linger_off_restores_the_flush)
{
	const struct linger off = {}, zero = { 1, 0 };
	int fd = dial();
	unsigned long long usual = rdma ? flush_limit(fd) : 0;
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &zero, sizeof zero));
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_LINGER, &off, sizeof off));
	CHECK(!rdma || flush_limit(fd) == usual);
	put(fd, "last"), close(fd), tell();
}
