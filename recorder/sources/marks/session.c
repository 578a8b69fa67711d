#include "recorder/sources/marks/session.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "recorder/host/ticks.h"

/* Out of the way of the numbers that the command's own files would get. */
#define HIGH_DESCRIPTOR 200
#define FEWEST_BLOCKS 2

/* Sealed, so that no program can shrink it under us; locked, so that each can see that we live. */
static bool create(struct mark_session *session, size_t size)
{
	struct flock lock = { .l_type = F_WRLCK };
	int fd = memfd_create("tr-marks", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	void *memory;

	session->fd = fcntl(fd, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
	if (session->fd < 0)
		session->fd = take_fd(&fd);
	close_fd(&fd);
	if (session->fd < 0 || ftruncate(session->fd, (off_t)size) != 0 ||
	    fcntl(session->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
	    fcntl(session->fd, F_SETLK, &lock) != 0)
		return false;
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, session->fd, 0);
	session->memory = memory == MAP_FAILED ? NULL : memory;
	return session->memory;
}

static bool make_environment(struct mark_session *session)
{
	struct stat status = {};

	fstat(session->fd, &status);
	snprintf(session->variable, sizeof(session->variable), MARK_SESSION_VARIABLE "=%d:%llu:%d",
		 session->fd, (unsigned long long)status.st_ino, getpid());
	for (char **entry = environ; *entry; entry++)
		if (!starts_with(*entry, MARK_SESSION_VARIABLE "=") &&
		    !vec_push(&session->environment, *entry))
			return false;
	return vec_push(&session->environment, session->variable) &&
	       vec_push(&session->environment, NULL);
}

bool mark_session_open(struct mark_session *session, const struct events *events,
		       const struct mark_options *options, struct error *err)
{
	uint64_t blocks = (options->buffer_bytes ?: MARK_DEFAULT_BYTES) / MARK_BLOCK_SIZE;
	struct mark_memory *memory;

	*session = (struct mark_session){ .fd = -1, .block_count = blocks };
	if (blocks < FEWEST_BLOCKS || blocks > MARK_MAX_BLOCKS)
		return fail(err, "the buffer for markers must be from 128 KiB to 1 GiB");
	if (!create(session, mark_memory_size(blocks)))
		return fail_errno(err, "cannot make the buffer for markers");
	session->flags =
		(ticks_are_trusted() ? MARK_USES_TSC : 0) | (options->waits ? MARK_WAITS : 0) |
		(events_have_action(events, MARK_STARTS | MARK_STOPS) ? MARK_HAS_TRIGGERS : 0);
	memory = session->memory;
	memcpy(memory->magic, MARK_MEMORY_MAGIC, sizeof(memory->magic));
	memory->byte_order = MARK_BYTE_ORDER;
	memory->flags = session->flags;
	memory->block_count = blocks;
	memory->rule_count = events->rule_count;
	memcpy(memory->rules, events->rules, sizeof(memory->rules));
	return make_environment(session) || fail_memory(err);
}

void mark_session_close(struct mark_session *session)
{
	if (session->memory) {
		__atomic_store_n(&session->memory->is_closed, true, __ATOMIC_RELAXED);
		munmap(session->memory, mark_memory_size(session->block_count));
	}
	session->memory = NULL;
	close_fd(&session->fd);
	vec_free(&session->environment);
}
