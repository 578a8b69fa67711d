#include "marker/session.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/time_namespace.h"
#include "marker/blocks.h"
#include "marker/output.h"

#define FILE_BLOCKS 2048
#define FEWEST_FLIGHT_BLOCKS 4

struct process_session tr__session;

/* Where the recorder's memory is. */
static struct {
	int fd;
	unsigned long long inode;
	char path[64];
} recorder;

static bool is_recorders(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && status.st_ino == recorder.inode && !status.st_nlink;
}

/* The program may have closed what it inherited; and /proc may be another namespace's. */
static int open_recorders(void)
{
	int fd = is_recorders(recorder.fd) ?
			 fcntl(recorder.fd, F_DUPFD_CLOEXEC, 0) :
			 open(recorder.path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd >= 0 && !is_recorders(fd))
		close_fd(&fd);
	return fd;
}

/* The recorder holds a lock, which the kernel takes away when it dies. */
bool tr__recorder_is_alive(void)
{
	AUTO_CLOSE int fd = open_recorders();
	struct flock lock = { .l_type = F_WRLCK };

	return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static struct mark_memory *join_recorder(char *where)
{
	AUTO_CLOSE int fd = -1;
	struct mark_memory *memory;
	struct stat status;

	recorder.fd = (int)strtol(where, &where, 10);
	recorder.inode = strtoull(where + !!*where, &where, 10);
	snprintf(recorder.path, sizeof(recorder.path), "/proc/%ld/fd/%d",
		 strtol(where + !!*where, NULL, 10), recorder.fd);
	fd = open_recorders();
	if (fd < 0 || fstat(fd, &status) != 0 || (size_t)status.st_size < sizeof(*memory))
		return NULL;
	memory = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return NULL;
	/* Under an emulator the byte order may be another. */
	if (memory->byte_order == MARK_BYTE_ORDER && memory->block_count <= MARK_MAX_BLOCKS &&
	    mark_memory_size(memory->block_count) <= (size_t)status.st_size) {
		madvise(memory, status.st_size, MADV_DONTDUMP);
		return memory;
	}
	munmap(memory, status.st_size);
	return NULL;
}

static struct mark_memory *make_own(size_t block_count, uint32_t flags)
{
	const char *globs = secure_getenv("TR_MARK_EVENTS") ?: "*";
	struct mark_memory *memory =
		mmap(NULL, mark_memory_size(block_count), PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	memcpy(memory->magic, MARK_MEMORY_MAGIC, sizeof(memory->magic));
	memory->byte_order = MARK_BYTE_ORDER;
	memory->flags = flags;
	memory->block_count = block_count;
	while (*globs && memory->rule_count < MARK_MAX_RULES) {
		size_t len = strcspn(globs, ",");

		if (len < sizeof(memory->rules->glob))
			memcpy(memory->rules[memory->rule_count++].glob, globs, len);
		globs += len + !!globs[len];
	}
	return memory;
}

static struct mark_memory *make_flight(const char *size)
{
	char *unit;
	double bytes = (double)strtoul(size, &unit, 10);
	const char *units = "KMG", *found = *unit ? strchr(units, *unit & ~0x20) : NULL;

	if (unit == size || (*unit && !found)) {
		tr__complain("TR_MARK_FLIGHT is not a size such as 4M", size);
		return NULL;
	}
	bytes *= found ? 1 << (10 * (found - units + 1)) : 1;
	return make_own(
		(size_t)MIN(MAX(bytes / MARK_BLOCK_SIZE, FEWEST_FLIGHT_BLOCKS), MARK_MAX_BLOCKS),
		MARK_IS_FLIGHT);
}

static void note_namespaces(void)
{
	struct stat status;

	tr__session.pid_namespace = stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
	if (!(tr__session.flags & MARK_USES_TSC))
		tr__session.has_clock_offset |=
			time_namespace_offset(0, getppid(), &tr__session.clock_offset);
}

static void after_fork(void)
{
	int saved = errno;

	note_namespaces();
	tr__blocks_after_fork();
	if (tr__session.mode == SESSION_FILE)
		tr__output_after_fork();
	errno = saved;
}

/* A set-uid program takes no orders from its environment. */
static enum session_mode connect_session(struct mark_memory **memory)
{
	char *where = secure_getenv(MARK_SESSION_VARIABLE);
	const char *output = secure_getenv("TR_MARK_OUTPUT"),
		   *flight = secure_getenv("TR_MARK_FLIGHT");

	if (where && (*memory = join_recorder(where)))
		return SESSION_RECORDER;
	if (output && *output && (*memory = make_own(FILE_BLOCKS, 0)) && tr__output_open(output))
		return SESSION_FILE;
	if (flight && *flight && (*memory = make_flight(flight)))
		return SESSION_FLIGHT;
	return SESSION_NONE;
}

static void start(void)
{
	struct mark_memory *memory = NULL;
	int saved = errno;
	enum session_mode mode = connect_session(&memory);

	if (mode && tr__blocks_start() && !pthread_atfork(NULL, NULL, after_fork)) {
		tr__session = (struct process_session){ .mode = mode,
							.memory = memory,
							.block_count = memory->block_count,
							.flags = memory->flags };
		note_namespaces();
	}
	errno = saved;
}

bool tr__session_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
	return tr__session.mode;
}

/* Early, and late, so that the program's own constructors and destructors can have markers. */
__attribute__((constructor(101))) static void open_session(void)
{
	tr__session_start();
}

__attribute__((destructor(101))) static void close_session(void)
{
	int saved = errno;

	if (tr__session.mode)
		tr__blocks_stop();
	if (tr__session.mode == SESSION_FILE)
		tr__output_close();
	errno = saved;
}
