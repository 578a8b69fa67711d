/* The descriptors that a thread waits on together, and one name for them all. */
#pragma once

#include "recorder/sources/waits/descriptors.h"

#define MOST_LISTED_FDS 64

struct fd_list {
	uint32_t at[MOST_LISTED_FDS];
	size_t len;
	bool has_more;
};

/* For a call that still waits. False if its memory cannot be read. */
bool fd_list_of_poll(const struct blocked_call *call, struct fd_list *list);
bool fd_list_of_select(const struct blocked_call *call, struct fd_list *list);

/* Equal names count once, and sockets and files come first. Untold unless all are known. */
struct descriptor_name fd_list_name(struct descriptor_table *table, const struct blocked_call *call,
				    const struct fd_list *list);
/* The same for what an epoll descriptor watches. `list` is left empty unless it was just read. */
struct descriptor_name epoll_name(struct descriptor_table *table, const struct blocked_call *call,
				  struct fd_list *list);
