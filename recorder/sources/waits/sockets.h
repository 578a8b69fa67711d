/* Names another process's socket by its protocol and endpoints, without ephemeral ports. */
#pragma once

#include "base/map.h"
#include "base/range.h"
#include "recorder/core/cause.h"
#include "recorder/process/target.h"
#include "recorder/sources/waits/allowance.h"

/* A zeroed one is ready. */
struct socket_namer {
	struct range ephemeral; /* ports */
	bool has_no_classes;	/* of traffic, by control group */
	/* The kernel's tables of one network namespace, as they were last read. */
	uint64_t namespace;
	VEC(struct socket_ends) listed;
	struct map by_inode, served_ports;
	struct time_allowance allowance;
};

struct socket_name {
	char text[LOCK_NAME_SIZE];
	bool is_remote; /* it leads to another host */
	bool is_final;	/* if not, there may be more to say later */
};

struct socket_name socket_name_of(struct socket_namer *namer, struct task task, uint32_t fd,
				  uint64_t inode);
void socket_namer_clear(struct socket_namer *namer);
