#include "recorder/sources/agent/code_logs.h"

#include <poll.h>

#include "agent/code_log.h"
#include "recorder/core/runtime.h"

/* For a sender that has connected, and was preempted before its next call. */
#define PATIENCE_MS 200

int code_logs_listen(const struct invitation *invitation)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = code_log_address(invitation);

	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
	    listen(fd, SOMAXCONN) != 0)
		return -1;
	return take_fd(&fd);
}

/* False unless a regular file has come from a process of our user. */
static bool receive(int link, struct handed_log *log)
{
	struct ucred peer = code_log_peer(link);
	struct code_log_message message;
	const struct cmsghdr *rights;
	uint64_t now, age;
	struct stat status;
	int files[2] = { -1, -1 }; /* the padding has room for another */

	code_log_message_init(&message);
	if (!peer.pid || peer.uid != geteuid() ||
	    poll(&(struct pollfd){ .fd = link, .events = POLLIN }, 1, PATIENCE_MS) != 1 ||
	    recvmsg(link, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0 ||
	    !(rights = CMSG_FIRSTHDR(&message.header)) || rights->cmsg_type != SCM_RIGHTS)
		return false;
	memcpy(files, CMSG_DATA(rights), MIN(rights->cmsg_len - CMSG_LEN(0), sizeof(files)));
	close_fd(&files[1]);
	age = clock_ns(CLOCK_REALTIME);
	now = monotonic_ns();
	age -= MIN(age, message.note.realtime_ns);
	*log = (struct handed_log){ .time = now - MIN(now, age),
				    .pid = peer.pid,
				    .fd = files[0],
				    .is_dump = message.note.is_dump };
	return fstat(log->fd, &status) == 0 && S_ISREG(status.st_mode);
}

bool code_logs_collect(int socket, struct objects *objects)
{
	bool done = true;

	/* Even an accept() that finds nobody makes a socket, at many times the cost of this. */
	if (poll(&(struct pollfd){ .fd = socket, .events = POLLIN }, 1, 0) == 0)
		return true;
	for (int link; done && (link = accept4(socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     close(link)) {
		struct handed_log log = { .fd = -1 };

		if (receive(link, &log))
			for (struct runtime *each = objects->runtimes; each; each = each->next)
				if (each->ops->take_log && log.fd >= 0)
					done = each->ops->take_log(each, &log);
		close_fd(&log.fd);
	}
	return done;
}
