#include "recorder/sources/waits/fd_sets.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "recorder/process/peek.h"
#include "recorder/process/proc.h"

#define MOST_NAMED 3
#define MORE ", ..."
#define MOST_POLLED 256
#define MOST_SELECTED 16384
/* The kernel holds a set's lock while it prints it, so one that is larger is seldom read. */
#define SMALL_SET_BYTES KIB
#define SET_READ_ONE_PART_IN 200

struct watched_set {
	struct descriptor_name name;
	struct sightings seen;
	uint64_t good_until;
};

static void list_add(struct fd_list *list, uint32_t fd)
{
	if (list->len < ARRAY_SIZE(list->at))
		list->at[list->len++] = fd;
	else
		list->has_more = true;
}

bool fd_list_of_poll(const struct blocked_call *call, struct fd_list *list)
{
	size_t count = MIN((uint32_t)call->arguments[1], MOST_POLLED);
	struct pollfd polled[MOST_POLLED];

	if (peek((pid_t)call->task.tid, call->arguments[0], polled, count * sizeof(*polled)) !=
	    count * sizeof(*polled))
		return false;
	list->has_more = count < (uint32_t)call->arguments[1];
	for (size_t i = 0; i < count; i++)
		if (polled[i].fd >= 0)
			list_add(list, polled[i].fd);
	return true;
}

bool fd_list_of_select(const struct blocked_call *call, struct fd_list *list)
{
	size_t count = MIN((uint32_t)call->arguments[0], MOST_SELECTED), size = howmany(count, 8);
	uint8_t sets[3][MOST_SELECTED / 8];

	for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
		if (!call->arguments[1 + i])
			memset(sets[i], 0, size);
		else if (peek((pid_t)call->task.tid, call->arguments[1 + i], sets[i], size) != size)
			return false;
	list->has_more = count < (uint32_t)call->arguments[0];
	for (size_t fd = 0; fd < count; fd++)
		if (isset(sets[0], fd) || isset(sets[1], fd) || isset(sets[2], fd))
			list_add(list, fd);
	return true;
}

static int rank_of(const struct descriptor_name *name)
{
	return name->kind == LOCK_SOCKET ? 0 : (int)name->kind;
}

static int compare_names(const void *left, const void *right)
{
	const struct descriptor_name *a = *(const struct descriptor_name *const *)left,
				     *b = *(const struct descriptor_name *const *)right;

	return COMPARE(rank_of(a), rank_of(b)) ?: strcmp(a->text, b->text);
}

static struct descriptor_name join_names(const struct descriptor_name **names, size_t count,
					 bool has_more)
{
	struct descriptor_name joined = *names[0];
	size_t len = strlen(joined.text), named = 1;

	for (size_t i = 1; i < count; i++) {
		const char *text = names[i]->text;

		if (names[i]->waker != joined.waker)
			joined.waker = WAKER_UNTOLD;
		if (streq(text, names[i - 1]->text))
			continue;
		joined.kind = LOCK_DESCRIPTORS;
		if (named++ < MOST_NAMED &&
		    len + strlen(", ") + strlen(text) + sizeof(MORE) <= sizeof(joined.text))
			len = stpcpy(stpcpy(joined.text + len, ", "), text) - joined.text;
		else
			has_more = true;
	}
	if (has_more) {
		joined.kind = LOCK_DESCRIPTORS;
		memcpy(joined.text + MIN(len, sizeof(joined.text) - sizeof(MORE)), MORE,
		       sizeof(MORE));
	}
	return joined;
}

struct descriptor_name fd_list_name(struct descriptor_table *table, const struct blocked_call *call,
				    const struct fd_list *list)
{
	const struct descriptor_name *names[MOST_LISTED_FDS];
	struct descriptor_name joined;
	size_t count = 0;

	/* All are looked at, so that they will be known the next time. */
	for (size_t i = 0; i < list->len; i++) {
		const struct known_descriptor *known = descriptor_find(table, call, list->at[i]);

		if (known)
			names[count++] = &known->name;
	}
	if (!count || count < list->len)
		return (struct descriptor_name){};
	qsort(names, count, sizeof(names[0]), compare_names);
	joined = join_names(names, count, list->has_more);
	if (list->has_more)
		joined.waker = WAKER_UNTOLD;
	return joined;
}

/* A set holds on to a file by the number that it had when it was added. */
static bool is_still_at(uint32_t tid, uint32_t fd, const char *line)
{
	const char *inode = strstr(line, " ino:");
	struct statx file;

	return statx(AT_FDCWD, path_printf("/proc/%u/fd/%u", tid, fd).text, AT_STATX_DONT_SYNC,
		     STATX_INO, &file) == 0 &&
	       (!inode || file.stx_ino == strtoull(inode + strlen(" ino:"), NULL, 16));
}

/* Its lines are like "tfd: 5 events: 19 data: 5 pos:0 ino:1f2e sdev:8". Returns their size. */
static size_t list_epoll(uint32_t tid, uint32_t epoll, struct fd_list *list)
{
	AUTO(buffer_free) struct buffer info = {};

	if (!read_file(path_printf("/proc/%u/fdinfo/%u", tid, epoll).text, &info))
		return 0;
	for (char *text = (char *)info.at; text && list->len < MOST_LISTED_FDS;) {
		const char *line = strsep(&text, "\n"), *events = strstr(line, "events:");
		uint32_t fd;

		/* One that has fired its one shot keeps only flags. */
		if (!starts_with(line, "tfd:") || !events ||
		    !(strtoul(events + strlen("events:"), NULL, 16) & EPOLLERR))
			continue;
		fd = strtoul(line + strlen("tfd:"), NULL, 10);
		if (is_still_at(tid, fd, line))
			list_add(list, fd);
		else
			list->has_more = true;
		list->has_more |= list->len == MOST_LISTED_FDS && text && *text;
	}
	return info.len;
}

static void read_set(struct descriptor_table *table, struct blocked_call call,
		     struct watched_set *set, struct fd_list *list)
{
	uint64_t start = monotonic_ns(), cpu_at_start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	bool is_small = list_epoll(call.task.tid, call.arguments[0], list) <= SMALL_SET_BYTES;
	bool is_over = call_is_over(&call);

	call.over = (struct range){};
	set->name = fd_list_name(table, &call, list);
	sightings_add(&set->seen, set->name.text, start, is_over);
	set->good_until =
		is_small ? 0 :
			   start + SET_READ_ONE_PART_IN *
					   (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_at_start);
}

struct descriptor_name epoll_name(struct descriptor_table *table, const struct blocked_call *call,
				  struct fd_list *list)
{
	struct known_descriptor *epoll = descriptor_find(table, call, call->arguments[0]);
	struct watched_set *set;

	if (!epoll || (!epoll->set && !(epoll->set = calloc(1, sizeof(*epoll->set)))))
		return (struct descriptor_name){};
	set = epoll->set;
	if (monotonic_ns() < set->good_until)
		return set->name;
	if (!call_is_over(call) || set->seen.last.start < call->over.start)
		read_set(table, *call, set, list);
	return !call_is_over(call) || sightings_cover(&set->seen, call->over, false) ?
		       set->name :
		       (struct descriptor_name){};
}
