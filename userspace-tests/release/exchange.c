// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * One end of a scenario, in plain socket calls, to be run under the shim in the file SHIM.
 *
 *   exchange SHIM SCENARIO ADDRESS         listens, and prints its port
 *   exchange SHIM SCENARIO ADDRESS PORT    connects
 *
 * It verifies every byte, and asks the module whether RDMA carried it.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "../selftests/support/check.h"
#include "../selftests/support/endpoint.h"

static int fd;
static uint64_t sent, received;
static char buffer[64 * KIB];

static void put_into(int target, size_t length)
{
	for (size_t piece; length; length -= piece, sent += piece) {
		piece = MIN(length, sizeof(buffer));
		pattern_fill(buffer, sent, piece);
		REQUIRE_EQ(piece, write(target, buffer, piece));
	}
}

static void put(size_t length)
{
	put_into(fd, length);
}

static void get(size_t length)
{
	for (ssize_t piece; length; length -= piece, received += piece) {
		piece = TRY(read(fd, buffer, MIN(length, sizeof(buffer))));
		REQUIRE(piece > 0);
		pattern_verify(buffer, received, piece);
	}
}

static void get_end(void)
{
	REQUIRE_EQ(0, read(fd, buffer, 1));
}

/* There are more messages than posted receives, and more bytes than a ring holds. */
static void requests(bool client)
{
	for (int i = 0; i < 300; i++) {
		if (client)
			put(1 + i);
		get(1 + i);
		if (!client)
			put(1 + i);
	}
	REQUIRE(ep_status(fd).counters.fast_bytes > 0);
}

static void resize(bool client)
{
	const size_t total = MIB, piece = 16 * KIB;
	uint32_t first = receiving(fd).ring_size, grown;

	if (client) {
		get(1);
		put(total);
		get(1);
		put(total);
		return;
	}
	put(1);
	/* The reader lets the ring fill each time, so that the writer runs out of credit. */
	while (receiving(fd).ring_size == first) {
		REQUIRE(received < total / 2);
		AWAIT(receiving(fd).credit == 0 || receiving(fd).ring_size > first);
		get(piece);
	}
	grown = receiving(fd).ring_size;
	REQUIRE(grown > first);
	get(total - received);
	AWAIT(receiving(fd).ring_size < grown);
	put(1);
	get(total);
}

static void send_file(bool client)
{
	const size_t total = 300001;
	off_t offset = 0;
	int file;

	if (!client) {
		get(total);
		return;
	}
	file = TRY(memfd_create("exchange", 0));
	put_into(file, total);
	while ((size_t)offset < total)
		REQUIRE(sendfile(fd, file, &offset, total - offset) > 0);
}

static void half_close(bool client)
{
	if (client) {
		put(100001);
		TRY(shutdown(fd, SHUT_WR));
		get(300001);
		get_end();
	} else {
		get(100001);
		get_end();
		put(300001);
	}
}

/* The client closes as soon as its last write returns, and its module sends the rest. */
static void close_early(bool client)
{
	if (client) {
		put(MIB + 1);
		return;
	}
	get(MIB + 1);
	get_end();
	AWAIT(ep_status(fd).state == RDMAFD_STATE_CLOSED);
	REQUIRE_EQ(0, ep_status(fd).error);
}

static void reset(bool client)
{
	const struct linger at_once = { .l_onoff = 1 };

	if (client) {
		get(1);
		TRY(setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
		return;
	}
	put(1);
	REQUIRE_EQ(ECONNRESET, errno_of(read(fd, buffer, 1)));
	REQUIRE_EQ(RDMAFD_FAILURE_PEER_RESET, ep_status(fd).failure);
}

static const struct scenario {
	const char *name;
	void (*run)(bool client);
} scenarios[] = {
	{ "requests", requests },     { "resize", resize },	{ "sendfile", send_file },
	{ "half-close", half_close }, { "close", close_early }, { "reset", reset },
	{},
};

static void open_connection(const char *host, const char *port)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	socklen_t length = sizeof(address);

	REQUIRE_EQ(1, inet_pton(AF_INET, host, &address.sin_addr));
	fd = TRY(socket(AF_INET, SOCK_STREAM, 0));
	if (port) {
		address.sin_port = htons(atoi(port));
		TRY(connect(fd, (void *)&address, length));
		return;
	}
	TRY(bind(fd, (void *)&address, length));
	TRY(listen(fd, 1));
	TRY(getsockname(fd, (void *)&address, &length));
	dprintf(STDOUT_FILENO, "%d\n", ntohs(address.sin_port));
	fd = TRY(accept(fd, NULL, NULL));
}

int main(int argc, char **argv)
{
	const struct scenario *scenario = scenarios;
	Dl_info shim;

	check_init();
	alarm(2 * PATIENCE / 1000);
	REQUIRE(argc == 4 || argc == 5);
	REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "socket"), &shim));
	if (strcmp(shim.dli_fname, argv[1]))
		FAIL("socket() comes from %s, not from %s", shim.dli_fname, argv[1]);
	while (scenario->name && strcmp(scenario->name, argv[2]))
		scenario++;
	REQUIRE(scenario->name);

	open_connection(argv[3], argv[4]);
	REQUIRE_EQ(RDMAFD_TRANSPORT_RDMA, ep_status(fd).transports);
	scenario->run(argv[4]);
	REQUIRE_EQ(received, ep_status(fd).counters.received_bytes);
	REQUIRE_EQ(0, module_info().totals.protocol_errors);
	return TRY(close(fd));
}
