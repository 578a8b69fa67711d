#include "recorder/sources/waits/sockets.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "recorder/process/proc.h"

#define ENDPOINT_SIZE (INET6_ADDRSTRLEN + sizeof("[]:65535"))
#define PROTOCOL_SIZE 32

struct endpoint {
	struct in6_addr host; /* one of IPv4 is mapped */
	uint16_t port;
};

struct socket_ends {
	struct endpoint local, peer; /* a port is 0 if it has none */
	bool is_listening;
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_un local;
};

/* What a socket says of itself. */
struct socket_answer {
	union socket_address own, peer;
	socklen_t own_size, peer_size; /* the latter is 0 if it is not connected */
	int is_listening;
};

static struct in6_addr mapped_host(uint32_t v4)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), v4 } };
}

static struct endpoint endpoint_of(const union socket_address *address)
{
	if (address->any.sa_family == AF_INET)
		return (struct endpoint){ .host = mapped_host(address->v4.sin_addr.s_addr),
					  .port = ntohs(address->v4.sin_port) };
	return (struct endpoint){ .host = address->v6.sin6_addr,
				  .port = ntohs(address->v6.sin6_port) };
}

/* The kernel moves a socket into these control groups of whoever gets a descriptor for it. */
static struct path traffic_class(const char *task)
{
	AUTO(buffer_free) struct buffer groups = {};
	struct path class = { .text = "" };

	if (read_file(path_printf("/proc/%s/cgroup", task).text, &groups))
		for (char *text = (char *)groups.at; text;) {
			const char *line = strsep(&text, "\n");

			if (strstr(line, "net_cls") || strstr(line, "net_prio"))
				class = path_printf("%s%s", class.text, line);
		}
	return class;
}

static bool may_borrow(struct socket_namer *namer, uint32_t tid)
{
	struct path ours;

	if (namer->has_no_classes)
		return true;
	ours = traffic_class("self");
	namer->has_no_classes = !*ours.text;
	return streq(ours.text, traffic_class(path_printf("%u", tid).text).text);
}

/* The copy of its descriptor is held for as short a time as can be, since it delays a close. */
static bool ask_socket(struct task task, uint32_t fd, uint64_t inode, struct socket_answer *answer)
{
	AUTO_CLOSE int copy = proc_borrow_descriptor((pid_t)task.pid, (pid_t)task.tid, (int)fd);
	struct stat file;

	answer->own_size = answer->peer_size = sizeof(answer->own.local);
	if (fstat(copy, &file) != 0 || file.st_ino != inode ||
	    getsockname(copy, &answer->own.any, &answer->own_size) != 0)
		return false;
	getsockopt(copy, SOL_SOCKET, SO_ACCEPTCONN, &answer->is_listening,
		   &(socklen_t){ sizeof(answer->is_listening) });
	if (getpeername(copy, &answer->peer.any, &answer->peer_size) == 0)
		return true;
	/* This answers while a connection is being made. */
	answer->peer_size = answer->own_size;
	if (getsockopt(copy, SOL_SOCKET, SO_PEERNAME, &answer->peer, &answer->peer_size) != 0)
		answer->peer_size = 0;
	return true;
}

/* As in "0100007F:1538": the words of the host in this machine's byte order, and the port. */
static struct endpoint parse_endpoint(const char *text)
{
	size_t digits = strcspn(text, ":"), words = MIN(digits / 8, 4);
	struct endpoint end = { .port = text[digits] ? strtoul(text + digits + 1, NULL, 16) : 0 };

	for (size_t i = 0; i < words; i++) {
		char word[9] = "";

		end.host.s6_addr32[i] = strtoul(memcpy(word, text + 8 * i, 8), NULL, 16);
	}
	if (words == 1)
		end.host = mapped_host(end.host.s6_addr32[0]);
	return end;
}

static void take_line(struct socket_namer *namer, char *line)
{
	enum {
		LOCAL = 1,
		PEER,
		STATE,
		INODE = 9,
		WORDS
	};
	const char *words[WORDS];
	struct socket_ends ends;
	uint64_t inode;

	for (size_t i = 0; i < WORDS; i++)
		if (!(words[i] = strtok_r(line, " ", &line)))
			return;
	inode = strtoull(words[INODE], NULL, 10);
	ends = (struct socket_ends){ .local = parse_endpoint(words[LOCAL]),
				     .peer = parse_endpoint(words[PEER]),
				     .is_listening =
					     strtoul(words[STATE], NULL, 16) == TCP_LISTEN };
	if (inode && vec_push(&namer->listed, ends))
		map_put(&namer->by_inode, inode, 0, namer->listed.len);
	if (ends.is_listening)
		map_put(&namer->served_ports, ends.local.port, 0, true);
}

static void forget_tables(struct socket_namer *namer)
{
	vec_free(&namer->listed);
	map_free(&namer->by_inode);
	map_free(&namer->served_ports);
}

/* False if there is no time for it. */
static bool read_tables(struct socket_namer *namer, struct task task)
{
	static const char *const tables[] = { "tcp", "tcp6", "udp", "udp6" };

	if (!allowance_begin(&namer->allowance))
		return false;
	forget_tables(namer);
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		AUTO(buffer_free) struct buffer table = {};

		if (read_file(path_printf("/proc/%u/net/%s", task.tid, tables[i]).text, &table))
			for (char *text = (char *)table.at; text;)
				take_line(namer, strsep(&text, "\n"));
	}
	allowance_end(&namer->allowance);
	return true;
}

static void enter_namespace(struct socket_namer *namer, struct task task)
{
	struct stat link = {};

	stat(path_printf("/proc/%u/ns/net", task.tid).text, &link);
	if (link.st_ino != namer->namespace)
		forget_tables(namer);
	namer->namespace = link.st_ino;
}

/* For where a descriptor cannot be borrowed, as under Docker's filter. */
static bool look_up_ends(struct socket_namer *namer, struct task task, uint64_t inode,
			 struct socket_ends *ends)
{
	size_t place = map_get(&namer->by_inode, inode, 0);

	if (!place && read_tables(namer, task))
		place = map_get(&namer->by_inode, inode, 0);
	if (place)
		*ends = namer->listed.at[place - 1];
	return place;
}

static bool is_ephemeral(struct socket_namer *namer, uint16_t port)
{
	if (!namer->ephemeral.end) {
		AUTO(buffer_free) struct buffer text = {};
		char *rest;

		namer->ephemeral = (struct range){ .start = 32768, .end = 61000 };
		if (read_file("/proc/sys/net/ipv4/ip_local_port_range", &text)) {
			namer->ephemeral.start = strtoul(buffer_text(&text), &rest, 10);
			namer->ephemeral.end = strtoul(rest, NULL, 10) + 1;
		}
	}
	return range_holds(namer->ephemeral, port);
}

/* Whether the local port is the service's. False if that cannot be told now. */
static bool find_side(struct socket_namer *namer, struct task task, const struct socket_ends *ends,
		      bool *is_server)
{
	uint16_t local = ends->local.port, peer = ends->peer.port;

	*is_server = is_ephemeral(namer, peer);
	if (*is_server != is_ephemeral(namer, local))
		return true;
	if (!map_get(&namer->served_ports, local, 0) && !map_get(&namer->served_ports, peer, 0) &&
	    !read_tables(namer, task))
		return false;
	*is_server = map_get(&namer->served_ports, local, 0);
	/* So the next connection to a service elsewhere needs no tables. */
	if (!*is_server)
		map_put(&namer->served_ports, peer, 0, true);
	return true;
}

static const char *endpoint_text(struct endpoint end, char text[ENDPOINT_SIZE])
{
	bool is_v4 = IN6_IS_ADDR_V4MAPPED(&end.host);
	char host[INET6_ADDRSTRLEN];

	inet_ntop(is_v4 ? AF_INET : AF_INET6, &end.host.s6_addr32[is_v4 ? 3 : 0], host,
		  sizeof(host));
	if (end.port)
		snprintf(text, ENDPOINT_SIZE, is_v4 ? "%s:%u" : "[%s]:%u", host, end.port);
	else
		snprintf(text, ENDPOINT_SIZE, "%s", host);
	return text;
}

static bool leaves_host(const struct socket_ends *ends)
{
	const struct in6_addr *peer = &ends->peer.host;

	return ends->peer.port && !IN6_ARE_ADDR_EQUAL(peer, &ends->local.host) &&
	       !IN6_IS_ADDR_LOOPBACK(peer) &&
	       !(IN6_IS_ADDR_V4MAPPED(peer) && peer->s6_addr[12] == IN_LOOPBACKNET);
}

static void name_internet(struct socket_namer *namer, struct task task, const char *protocol,
			  struct socket_ends ends, struct socket_name *name)
{
	char local[ENDPOINT_SIZE], peer[ENDPOINT_SIZE];
	bool is_server;

	name->is_remote = leaves_host(&ends);
	endpoint_text(ends.local, local);
	if (!ends.peer.port) {
		name->is_final = ends.is_listening;
		if (ends.is_listening || (ends.local.port && !is_ephemeral(namer, ends.local.port)))
			snprintf(name->text, sizeof(name->text), "%s %s%s", protocol,
				 ends.is_listening ? "listening on " : "", local);
		return;
	}
	name->is_final = find_side(namer, task, &ends, &is_server);
	if (!name->is_final)
		return;
	if (is_server)
		snprintf(name->text, sizeof(name->text), "%s %s from %s", protocol, local,
			 endpoint_text((struct endpoint){ .host = ends.peer.host }, peer));
	else
		snprintf(name->text, sizeof(name->text), "%s to %s", protocol,
			 endpoint_text(ends.peer, peer));
}

/* The server's end of a connection has its path, and the client's end has it as its peer. */
static void name_unix(struct socket_answer answer, uint64_t inode, struct socket_name *name)
{
	const size_t start = offsetof(struct sockaddr_un, sun_path);
	char *own = answer.own.local.sun_path, *peer = answer.peer.local.sun_path;
	bool is_named = answer.own_size > start;
	bool is_client = answer.peer_size > start && (!is_named || (*peer && !*own));
	char *path = is_client ? peer : own;

	name->is_final = answer.peer_size || answer.is_listening;
	if (!is_client && !is_named) {
		snprintf(name->text, sizeof(name->text), "unix socket %" PRIu64, inode);
		return;
	}
	if (!*path)
		*path = '@';
	snprintf(name->text, sizeof(name->text), "unix socket %s%.*s",
		 is_client	     ? "to " :
		 answer.is_listening ? "listening on " :
				       "",
		 (int)sizeof(answer.own.local.sun_path), path);
}

struct socket_name socket_name_of(struct socket_namer *namer, struct task task, uint32_t fd,
				  uint64_t inode)
{
	char protocol[PROTOCOL_SIZE] = "";
	struct socket_answer answer = {};
	struct socket_name name = {};
	struct socket_ends ends;
	bool has_answered;

	getxattr(path_printf("/proc/%u/fd/%u", task.tid, fd).text, "system.sockprotoname", protocol,
		 sizeof(protocol) - 1);
	if (ends_with(protocol, "v6"))
		protocol[strlen(protocol) - 2] = '\0';
	snprintf(name.text, sizeof(name.text), "%s%ssocket", protocol, *protocol ? " " : "");
	if (!starts_with(protocol, "UNIX") && !ends_with(protocol, "TCP") &&
	    !streq(protocol, "UDP")) {
		name.is_final = *protocol;
		return name;
	}
	has_answered = may_borrow(namer, task.tid) && ask_socket(task, fd, inode, &answer);
	if (starts_with(protocol, "UNIX")) {
		name_unix(has_answered ? answer : (struct socket_answer){}, inode, &name);
		name.is_final |= !has_answered;
		return name;
	}
	enter_namespace(namer, task);
	ends = (struct socket_ends){ .local = endpoint_of(&answer.own),
				     .peer = endpoint_of(&answer.peer),
				     .is_listening = answer.is_listening };
	if (has_answered || look_up_ends(namer, task, inode, &ends))
		name_internet(namer, task, protocol, ends, &name);
	return name;
}

void socket_namer_clear(struct socket_namer *namer)
{
	forget_tables(namer);
}
