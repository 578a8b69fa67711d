#include "recorder/sources/waits/descriptors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include "recorder/process/proc.h"

/* A thing is taken to stay the same between looks after so many, and as many more for a change. */
#define CHANCES_TO_TRUST 24
#define MOST_CHANGES_COUNTED 4

bool sightings_add(struct sightings *seen, const char *text, uint64_t start, bool is_by_chance)
{
	struct range look = { .start = start, .end = monotonic_ns() };
	uint64_t identity = XXH3_64bits(text, strlen(text));
	bool is_new = !seen->first.end || identity != seen->identity;

	if (is_new)
		*seen = (struct sightings){ .identity = identity,
					    .former = seen->identity,
					    .first = look,
					    .changes = MIN(seen->changes + !!seen->first.end,
							   MOST_CHANGES_COUNTED),
					    .has_returned = identity == seen->former };
	seen->last = look;
	seen->chances += is_by_chance;
	return is_new;
}

/* The recorder may lose its CPU in a look, so one that reaches outside the wait proves nothing. */
bool sightings_cover(const struct sightings *seen, struct range wait, bool is_unique)
{
	if (seen->first.end > wait.end || seen->last.start < wait.start)
		return false;
	return seen->first.start >= wait.start || seen->last.end <= wait.end ||
	       (is_unique && !seen->has_returned) ||
	       seen->chances > CHANCES_TO_TRUST * (1 + seen->changes);
}

void name_by_path(char name[LOCK_NAME_SIZE], const char *prefix, const char *path)
{
	size_t room = LOCK_NAME_SIZE - 1 - strlen(prefix), len = strlen(path);
	const char *gap = len > room ? "..." : "";

	if (*gap) {
		path += len - (room - strlen(gap));
		path = strchr(path, '/') ?: path;
	}
	stpcpy(stpcpy(stpcpy(name, prefix), gap), path);
}

static enum waker_kind waker_of_file_system(const char *type)
{
	struct path word = path_printf(" %.*s ", (int)strcspn(type, " "), type);

	if (strstr(" btrfs bcachefs zfs overlay ", word.text))
		return WAKER_DISK;
	return strstr(" nfs nfs4 cifs smb3 ceph ", word.text) ? WAKER_NETWORK : WAKER_UNTOLD;
}

/* statfs() would ask the file system, which may be what hangs. */
static enum waker_kind waker_of_mount(struct descriptor_namer *namer, uint32_t tid, uint32_t fd,
				      dev_t device)
{
	uintptr_t known = map_get(&namer->devices, device, 0);
	AUTO(buffer_free) struct buffer mounts = {};
	AUTO(buffer_free) struct buffer info = {};
	enum waker_kind waker;
	const char *at;

	if (known)
		return known - 1;
	buffer_printf(&mounts, "\n");
	if (!read_file(path_printf("/proc/%u/fdinfo/%u", tid, fd).text, &info) ||
	    !read_file(path_printf("/proc/%u/mountinfo", tid).text, &mounts))
		return WAKER_UNTOLD;
	at = strstr(
		buffer_text(&mounts),
		path_printf("\n%lu ", strtoul(proc_status_field(&info, "mnt_id"), NULL, 10)).text);
	at = at ? strstr(at, " - ") : NULL;
	waker = at ? waker_of_file_system(at + strlen(" - ")) : WAKER_UNTOLD;
	map_put(&namer->devices, device, 0, waker + 1);
	return waker;
}

static bool name_path(struct descriptor_namer *namer, uint32_t tid, uint32_t fd, const char *path,
		      struct descriptor_name *name)
{
	struct statx file;

	if (statx(AT_FDCWD, path_printf("/proc/%u/fd/%u", tid, fd).text, AT_STATX_DONT_SYNC,
		  STATX_TYPE, &file) != 0)
		return false;
	name->kind = S_ISFIFO(file.stx_mode) ? LOCK_PIPE : LOCK_FILE;
	name_by_path(name->text, name->kind == LOCK_PIPE ? "pipe " : "", path);
	if (S_ISBLK(file.stx_mode))
		name->waker = WAKER_DISK;
	if (S_ISREG(file.stx_mode) || S_ISDIR(file.stx_mode))
		name->waker = file.stx_dev_major ? WAKER_DISK :
						   waker_of_mount(namer, tid, fd,
								  makedev(0, file.stx_dev_minor));
	return true;
}

/* False if there may be more to say later. */
static bool name_link(struct descriptor_namer *namer, struct task task, uint32_t fd,
		      const char *link, struct descriptor_name *name)
{
	const char *detail = strchrnul(link, ':');
	struct socket_name socket;

	*name = (struct descriptor_name){};
	if (!*link || *link == '/')
		return !*link || name_path(namer, task.tid, fd, link, name);
	detail += strspn(detail, ":[");
	if (starts_with(link, "socket:")) {
		socket = socket_name_of(&namer->sockets, task, fd, strtoull(detail, NULL, 10));
		name->kind = LOCK_SOCKET;
		name->waker = socket.is_remote ? WAKER_NETWORK : WAKER_UNTOLD;
		memcpy(name->text, socket.text, sizeof(name->text));
		return socket.is_final;
	}
	name->kind = starts_with(link, "pipe:") ? LOCK_PIPE : LOCK_DESCRIPTORS;
	snprintf(name->text, sizeof(name->text), "%s%.*s", name->kind == LOCK_PIPE ? "pipe " : "",
		 (int)strcspn(detail, "]"), detail);
	if (streq(name->text, "timerfd"))
		name->waker = WAKER_TIMER;
	return true;
}

static void refresh(struct descriptor_namer *namer, const struct blocked_call *call, uint32_t fd,
		    struct known_descriptor *known)
{
	uint64_t start = monotonic_ns();
	struct path link = proc_descriptor(call->task.tid, fd);

	if (sightings_add(&known->seen, link.text, start, call_is_over(call))) {
		free(known->set);
		*known =
			(struct known_descriptor){ .seen = known->seen,
						   .is_unique = starts_with(link.text, "pipe:") ||
								starts_with(link.text, "socket:") };
	}
	if (!known->is_final)
		known->is_final = name_link(namer, call->task, fd, link.text, &known->name);
}

struct known_descriptor *descriptor_find(struct descriptor_table *table,
					 const struct blocked_call *call, uint32_t fd)
{
	struct known_descriptor *known = map_find_or_make(&table->known, fd, 0, sizeof(*known));

	if (!known)
		return NULL;
	if (!call_is_over(call) || known->seen.last.start < call->over.start)
		refresh(table->namer, call, fd, known);
	if (call_is_over(call) && !sightings_cover(&known->seen, call->over, known->is_unique))
		return NULL;
	return known->name.kind ? known : NULL;
}

void descriptor_table_clear(struct descriptor_table *table)
{
	map_each (entry, &table->known) {
		struct known_descriptor *known = entry->value.pointer;

		free(known->set);
		free(known);
	}
	map_free(&table->known);
}

void descriptor_namer_clear(struct descriptor_namer *namer)
{
	socket_namer_clear(&namer->sockets);
	map_free(&namer->devices);
}
