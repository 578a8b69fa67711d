#include "marker/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "format/chunk.h"
#include "format/mark_batch.h"
#include "format/record.h"

/* Room in front of the payload's columns, for their sizes and the head of the one batch. */
#define HEAD_ROOM 128

/* All but `path` is guarded by `lock`. The buffers are not touched unless there is an output. */
static struct {
	char path[PATH_MAX];
	bool lock;
	bool is_child, is_stream, is_over;
	int fd;
	dev_t device;
	ino_t inode;
	uint64_t started;
	uint32_t sequence;
	struct time_span span;
	bool is_stated[MARK_MAX_DEFINITIONS];
	uint32_t lost_told[MARK_MAX_DEFINITIONS];
	struct mark_batch batch;
	uint8_t body[2 * MARK_MAX_TEXT];
	uint8_t records[4 * MARK_MAX_TEXT];
	uint8_t payload[HEAD_ROOM + BATCH_TIMES_ROOM(MARK_BLOCK_SIZE) +
			BATCH_VALUES_ROOM(MARK_BLOCK_SIZE)];
} out;

void tr__complain(const char *what, const char *detail)
{
	const char *parts[] = { "tr-mark: ", what, ": ", detail, "\n" };
	struct iovec pieces[ARRAY_SIZE(parts)];

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		pieces[i] =
			(struct iovec){ .iov_base = (void *)parts[i], .iov_len = strlen(parts[i]) };
	(void)!writev(STDERR_FILENO, pieces, ARRAY_SIZE(pieces));
}

static void give_up(void)
{
	if (!out.is_over)
		tr__complain("cannot write TR_MARK_OUTPUT",
			     strerrordesc_np(errno) ?: "unknown error");
	out.is_over = true;
}

static bool is_output(const struct stat *status)
{
	return status->st_dev == out.device && status->st_ino == out.inode;
}

/* A pipe that has lost its reader must not be the end of the program. */
static void write_out(const uint8_t *data, size_t size)
{
	struct stat status;
	sigset_t raised;

	/* A daemon may have closed the descriptor, and opened something of its own in its place. */
	if (!out.is_over && (fstat(out.fd, &status) != 0 || !is_output(&status))) {
		errno = EBADF;
		give_up();
	}
	while (size && !out.is_over) {
		ssize_t wrote = write(out.fd, data, size);

		if (wrote > 0) {
			data += wrote;
			size -= wrote;
		} else if (errno != EINTR) {
			sigemptyset(&raised);
			sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
			give_up();
			sigtimedwait(&raised, NULL, &(struct timespec){});
		}
	}
}

static uint8_t *put_fixed(uint8_t *to, uint64_t value, size_t size)
{
	for (size_t i = 0; i < size; i++)
		*to++ = value >> (8 * i);
	return to;
}

static uint8_t *put_checksum(uint8_t *to, const uint8_t *start, const uint8_t *end)
{
	return put_fixed(to, XXH64(start, end - start, 0), 4);
}

static uint8_t *put_text(uint8_t *to, const char *text, size_t most)
{
	size_t len = strnlen(text, most);

	return mempcpy(batch_put_uint(to, len), text, len);
}

static uint8_t *put_uints(uint8_t *to, const uint64_t *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		to = batch_put_uint(to, values[i]);
	return to;
}

#define PUT_UINTS(to, ...)                                                                         \
	put_uints(to, (uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

/* Appends the record whose body is in out.body. */
static uint8_t *put_record(uint8_t *to, enum record_type type, const uint8_t *body_end)
{
	return mempcpy(PUT_UINTS(to, type, body_end - out.body), out.body, body_end - out.body);
}

static void write_chunk(enum chunk_type type, struct time_span span, const uint8_t *start,
			const uint8_t *end)
{
	unsigned flags = CHUNK_MUST_UNDERSTAND | (out.sequence ? 0 : CHUNK_STARTS_SEGMENT);
	uint8_t header[CHUNK_HEADER_SIZE], *to = mempcpy(header, CHUNK_SYNC, CHUNK_SYNC_SIZE);

	to = put_fixed(put_fixed(to, type, 2), type == CHUNK_INDEX ? 0 : flags, 2);
	to = put_fixed(put_fixed(to, out.sequence++, 4), 0, 4);
	to = put_fixed(put_fixed(to, end - start, 4), end - start, 4);
	to = put_checksum(put_fixed(put_fixed(to, span.first, 8), span.last, 8), start, end);
	put_checksum(to, header, to);
	write_out(header, sizeof(header));
	write_out(start, end - start);
	time_span_join(&out.span, span);
}

static void write_timed(enum record_type type, uint64_t time, const uint8_t *body_end)
{
	write_chunk(CHUNK_TIMELINE, (struct time_span){ .first = time, .last = time }, out.records,
		    put_record(out.records, type, body_end));
}

static void write_preamble(void)
{
	uint8_t header[FILE_HEADER_SIZE], *to = mempcpy(header, FILE_MAGIC, FILE_MAGIC_SIZE), *body;
	struct timespec wall;

	to = put_fixed(put_fixed(to, FORMAT_VERSION, 2), FORMAT_VERSION, 2);
	put_checksum(to, header, to);
	write_out(header, sizeof(header));

	body = put_text(PUT_UINTS(out.body, 1), program_invocation_name, MARK_MAX_TEXT);
	body = put_text(PUT_UINTS(body, 0), "libtr-mark", MARK_MAX_TEXT);
	to = put_record(out.records, RECORD_COMMAND, body);
	clock_gettime(CLOCK_REALTIME, &wall);
	body = PUT_UINTS(put_text(out.body, "monotonic", MARK_MAX_TEXT), session_now());
	body = batch_put_sint(body, (uint64_t)wall.tv_sec * NS_PER_SECOND + wall.tv_nsec);
	to = put_record(to, RECORD_CLOCK, body);
	body = put_text(PUT_UINTS(out.body, 0), MARKER_SOURCE, MARK_MAX_TEXT);
	body = PUT_UINTS(body, BYTE_ORDER == BIG_ENDIAN, sizeof(void *), sizeof(long));
	to = put_record(to, RECORD_STREAM, body);
	write_chunk(CHUNK_METADATA, (struct time_span){}, out.records, to);
	write_timed(RECORD_RUN_START, out.started, PUT_UINTS(out.body, out.started, 0, getpid()));
}

static void append_number(char *text, unsigned number)
{
	char digits[12], *at = digits + sizeof(digits);

	*--at = '\0';
	do
		*--at = (char)('0' + number % 10);
	while (number /= 10);
	*--at = '.';
	memcpy(text + strlen(text), at, digits + sizeof(digits) - at);
}

static bool open_as(const char *path, int flags, struct stat *status)
{
	out.fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY | flags, 0600);
	if (out.fd < 0 || fstat(out.fd, status) != 0)
		return false;
	out.device = status->st_dev;
	out.inode = status->st_ino;
	return true;
}

static bool is_being_written(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

/* Whoever writes a trace holds a lock on it, as tr does. EBUSY if that is someone else. */
static bool open_first(bool keeps_old)
{
	char old[sizeof(out.path) + sizeof(".old")];
	struct stat status, named;
	bool is_moved;

	if (!open_as(out.path, 0, &status))
		return false;
	out.is_stream = !S_ISREG(status.st_mode);
	if (S_ISCHR(status.st_mode))
		return true;
	if ((flock(out.fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
	    stat(out.path, &named) != 0 || !is_output(&named) || (named.st_size && !keeps_old)) {
		close_fd(&out.fd);
		errno = EBUSY;
		return false;
	}
	if (out.is_stream || !named.st_size)
		return true;
	memcpy(stpcpy(old, out.path), ".old", sizeof(".old"));
	if (is_being_written(old)) {
		close_fd(&out.fd);
		errno = EBUSY;
		return false;
	}
	/* It is about to be the only earlier trace. */
	(void)fsync(out.fd);
	is_moved = rename(out.path, old) == 0;
	close_fd(&out.fd);
	return is_moved && open_first(false);
}

/* NAME.PID, then NAME.PID.2 and so on: one process may exec, or load a plugin again and again. */
static bool open_another(void)
{
	char path[sizeof(out.path) + 32];
	struct stat status;

	/* Two traces in one pipe would spoil each other, and beside a device is no place for one.
	 */
	errno = EBUSY;
	for (unsigned number = 1; !out.is_stream && (number == 1 || errno == EEXIST); number++) {
		memcpy(path, out.path, sizeof(out.path));
		append_number(path, getpid());
		if (number > 1)
			append_number(path, number);
		if (open_as(path, O_EXCL, &status)) {
			(void)flock(out.fd, LOCK_EX | LOCK_NB);
			return true;
		}
	}
	return false;
}

static bool open_file(void)
{
	if (out.is_child)
		return open_another();
	return open_first(true) || (errno == EBUSY && open_another());
}

static bool start_file(void)
{
	if (open_file())
		write_preamble();
	else
		give_up();
	return !out.is_over;
}

/* A handler must not come while its own thread holds the lock. */
static void take_lock(sigset_t *mask)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, mask);
	while (__atomic_test_and_set(&out.lock, __ATOMIC_ACQUIRE))
		sched_yield();
}

static void release_lock(const sigset_t *mask)
{
	__atomic_clear(&out.lock, __ATOMIC_RELEASE);
	pthread_sigmask(SIG_SETMASK, mask, NULL);
}

/* The program may change its directory before a child needs the name. */
bool tr__output_open(const char *path)
{
	char directory[PATH_MAX] = "";
	sigset_t mask;
	bool done;

	if ((path[0] != '/' && !getcwd(directory, sizeof(directory))) ||
	    (size_t)snprintf(out.path, sizeof(out.path), "%s%s%s", directory, *directory ? "/" : "",
			     path) >= sizeof(out.path)) {
		errno = ENAMETOOLONG;
		give_up();
		return false;
	}
	/* What is kept as NAME.old must be the file, and not a link such as /dev/stdout. */
	if (realpath(out.path, directory))
		memcpy(out.path, directory, sizeof(out.path));
	take_lock(&mask);
	out.started = session_now();
	done = start_file();
	release_lock(&mask);
	return done;
}

static void state_marker(uint32_t id, const struct mark_definition *definition)
{
	const char *name = definition->text + 1, *format = name + strlen(name) + 1;
	uint8_t *body = put_text(PUT_UINTS(out.body, id, 0), name, MARK_MAX_TEXT), *to;

	to = put_record(out.records, RECORD_EVENT, PUT_UINTS(body, UNIT_COUNT, 1, 0, EVENT_MARKER));
	body = put_text(PUT_UINTS(out.body, id, marker_kind_of(*definition->text)), format,
			MARK_MAX_TEXT);
	body = put_text(put_text(body, definition->types, MARK_MAX_FIELDS),
			format + strlen(format) + 1, MARK_MAX_TEXT);
	write_chunk(CHUNK_METADATA, (struct time_span){}, out.records,
		    put_record(to, RECORD_MARKER, body));
	out.is_stated[id] = true;
}

static void state_news(void)
{
	for (uint32_t id = 0; id < session_definition_count(); id++) {
		const struct mark_definition *definition = session_definition(id);
		uint32_t lost =
			definition ? __atomic_load_n(&definition->lost, __ATOMIC_RELAXED) : 0;
		uint64_t now;

		if (definition && !out.is_stated[id] && !(definition->actions & MARK_REFUSED))
			state_marker(id, definition);
		if (lost == out.lost_told[id])
			continue;
		now = session_now();
		write_timed(RECORD_LOSS, now,
			    PUT_UINTS(out.body, now, LOSS_SAMPLES, id, lost - out.lost_told[id]));
		out.lost_told[id] = lost;
	}
}

static void write_block(const struct mark_block *block)
{
	uint8_t *times = out.payload + HEAD_ROOM,
		*values = times + BATCH_TIMES_ROOM(MARK_BLOCK_SIZE);
	struct cursor in = cursor_over(tr__session.memory->data[block - tr__session.memory->blocks],
				       __atomic_load_n(&block->used, __ATOMIC_ACQUIRE));
	struct mark_batch *batch = &out.batch;
	uint8_t *head, *front;
	struct raw_mark mark;
	uint32_t high = 0;

	*batch = (struct mark_batch){ .times = times, .values = values };
	while (raw_mark_next(&in, &high, &mark)) {
		const struct mark_definition *definition =
			mark.id < MARK_MAX_DEFINITIONS ? session_definition(mark.id) : NULL;

		if (definition)
			batch_put(batch, mark.id, definition->types, mark.time, mark.body);
	}
	if (!batch->count || out.is_over || (!out.sequence && !start_file()))
		return;
	state_news();
	head = PUT_UINTS(out.body, batch->count, batch->first, block->pid, block->tid, 0);
	head = put_text(head, block->comm, sizeof(block->comm));
	front = PUT_UINTS(out.records, head - out.body, batch->times - times,
			  batch->values - values);
	front = mempcpy(front, out.body, head - out.body);
	memmove(batch->times, values, batch->values - values);
	write_chunk(CHUNK_MARKS, (struct time_span){ .first = batch->first, .last = batch->last },
		    memcpy(times - (front - out.records), out.records, front - out.records),
		    batch->times + (batch->values - values));
}

void tr__output_block(struct mark_block *block)
{
	sigset_t mask;

	take_lock(&mask);
	write_block(block);
	/* Orders our reads before the writes of whoever claims it, with acquire. */
	__atomic_store_n(&block->state, MARK_BLOCK_FREE, __ATOMIC_RELEASE);
	release_lock(&mask);
}

static void write_index(void)
{
	uint8_t *entry = PUT_UINTS(out.body, FILE_HEADER_SIZE, out.span.first, out.span.last);
	uint8_t *to =
		mempcpy(PUT_UINTS(out.records, 1, entry - out.body), out.body, entry - out.body);

	write_chunk(CHUNK_INDEX, out.span, out.records,
		    put_fixed(to, CHUNK_HEADER_SIZE + (to - out.records) + 4, 4));
}

void tr__output_close(void)
{
	const struct mark_block *blocks = tr__session.memory->blocks;
	sigset_t mask;

	take_lock(&mask);
	for (const struct mark_block *block = blocks; block < blocks + tr__session.block_count;
	     block++)
		if (__atomic_load_n(&block->state, __ATOMIC_ACQUIRE) == MARK_BLOCK_ACTIVE)
			write_block(block);
	if (out.sequence && !out.is_over) {
		uint64_t now = session_now();

		state_news();
		write_timed(RECORD_RUN_END, now, PUT_UINTS(out.body, now, 0));
		write_index();
		close_fd(&out.fd);
	}
	out.is_over = true;
	release_lock(&mask);
}

void tr__output_after_fork(void)
{
	struct stat status;

	if (out.sequence && fstat(out.fd, &status) == 0 && is_output(&status))
		close_fd(&out.fd);
	out.lock = false;
	out.is_child = true;
	out.started = session_now();
	out.sequence = 0;
	out.span = (struct time_span){};
	for (uint32_t id = 0; id < session_definition_count(); id++) {
		out.is_stated[id] = false;
		out.lost_told[id] = session_definition(id) ? session_definition(id)->lost : 0;
	}
}
