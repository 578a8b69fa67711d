/*
 * How the agent gives the recorder the file in which a runtime lists the code that it compiles.
 * That file has no name, so nothing can be left behind. Its descriptor goes through a socket, where
 * it waits even if the process has ended by the time that the recorder looks.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "agent/invitation.h"

/* In a perf map from the agent, a line starts with this and its CLOCK_MONOTONIC in hexadecimal. */
#define DATED_LINE "@"

struct code_log_note {
	uint64_t realtime_ns; /* the one clock that time namespaces leave alone */
	uint64_t is_dump;     /* a jitdump, and not a perf map */
};

/* It points into itself, and so cannot be copied. */
struct code_log_message {
	struct msghdr header;
	struct iovec part;
	struct code_log_note note;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static inline void code_log_message_init(struct code_log_message *message)
{
	*message = (struct code_log_message){
		.header = { .msg_iov = &message->part,
			    .msg_iovlen = 1,
			    .msg_control = message->control,
			    .msg_controllen = sizeof(message->control) },
		.part = { .iov_base = &message->note, .iov_len = sizeof(message->note) },
	};
}

/* An abstract address, for which the whole struct counts. */
static inline struct sockaddr_un code_log_address(const struct invitation *invitation)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char *at = stpcpy(address.sun_path + 1, "tr-code-logs:");

	memcpy(at, &invitation->fields[INVITATION_INODE], sizeof(*invitation->fields));
	stpcpy(at + sizeof(*invitation->fields), invitation_memory_path(invitation).text);
	return address;
}

/* Who is at the other end of a connection. Its pid is 0 if that is not known. */
static inline struct ucred code_log_peer(int socket)
{
	struct ucred peer = {};

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}
