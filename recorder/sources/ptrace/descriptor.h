/* What a traced thread's descriptor leads to, as far as that decides how long a call on it lasts.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum descriptor_kind {
	DESCRIPTOR_FILE, /* or anything else that is none of the following */
	DESCRIPTOR_PIPE,
	DESCRIPTOR_STREAM,
	DESCRIPTOR_DATAGRAMS,
	DESCRIPTOR_ENDLESS, /* /dev/zero and its like */
	DESCRIPTOR_TERMINAL,
	DESCRIPTOR_DRIVER,
};

struct descriptor {
	enum descriptor_kind kind;
	bool is_unix;
	bool has_settings;   /* false if the following are withheld, as Docker's filter does */
	uint64_t timeout_ns; /* or 0 */
	uint64_t least;	     /* bytes that a read waits for */
};

struct descriptor descriptor_inspect(pid_t pid, pid_t tid, int fd, bool is_output);
