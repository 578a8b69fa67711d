#include "recorder/runtimes/jit/runtime.h"

#include <fcntl.h>

#include "base/io.h"

/* An inline cache is patched in a constant and in the target of a call. */
#define MOST_PATCHED_BYTES 12

struct runtime *runtime_new(struct home *home, uint64_t started_at, struct tick_clock *ticks)
{
	struct runtime *runtime = calloc(1, sizeof(*runtime));
	struct code_log log = { .kind = LOG_MAP,
				.fd = -1,
				.memory = -1,
				.life = { .first = started_at, .last = UINT64_MAX } };

	if (!runtime) {
		home_close(home);
		return NULL;
	}
	if (!started_at)
		log.life.first = home_start_time(home) ?: monotonic_ns();
	*runtime = (struct runtime){ .home = *home,
				     .map = log,
				     .dump = log,
				     .ticks = ticks,
				     .memory = -1,
				     .watch = -1,
				     .users = 1 };
	runtime->dump.kind = LOG_DUMP;
	return runtime;
}

void runtime_release(struct runtime *runtime)
{
	while (runtime && !--runtime->users) {
		struct runtime *parent = runtime->parent;

		home_close(&runtime->home);
		code_log_close(&runtime->map);
		code_log_close(&runtime->dump);
		close_fd(&runtime->memory);
		close_fd(&runtime->watch);
		free(runtime);
		runtime = parent;
	}
}

/* Unlike a pid, the descriptor can never come to mean another program. */
static int memory_of(struct runtime *runtime)
{
	if (!runtime->tried_memory)
		runtime->memory = open(path_printf("/proc/%u/mem", runtime->home.pid).text,
				       O_RDONLY | O_CLOEXEC);
	runtime->tried_memory = true;
	return runtime->memory;
}

static bool is_unlinked(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && !status.st_nlink;
}

static bool read_map(struct runtime *runtime)
{
	struct code_log *map = &runtime->map;
	uint64_t looked_at = monotonic_ns();
	int fd = -1;

	map->memory = memory_of(runtime);
	if (map->fd < 0 || is_unlinked(map->fd))
		fd = home_open_map(&runtime->home, &map->trouble);
	if (fd >= 0)
		code_log_adopt(map, fd, &runtime->home);
	if (map->fd < 0) {
		map->known_until = looked_at;
		return true;
	}
	if (!code_log_read(map, runtime->ticks))
		return false;
	if (!runtime->tried_watch && code_log_has_open_line(map)) {
		runtime->tried_watch = true;
		if (home_writes(&runtime->home, map->fd))
			runtime->watch = home_watch(&runtime->home);
	}
	return true;
}

/* A last line with no newline is whole, unless its writer is still at it or was stopped short. */
static bool finish_map(struct runtime *runtime)
{
	struct code_log *map = &runtime->map;

	return !code_log_has_open_line(map) || home_writes(&runtime->home, map->fd) ||
	       (runtime->watch >= 0 && home_was_killed(&runtime->home, runtime->watch)) ||
	       code_log_take_open_line(map, runtime->ticks);
}

bool runtime_read(struct runtime *runtime, uint64_t time)
{
	if (time < runtime->read_at)
		return true;
	runtime->read_at = monotonic_ns();
	if (runtime->dump.fd >= 0 && !code_log_read(&runtime->dump, runtime->ticks))
		return false;
	return runtime_log(runtime) == &runtime->dump || read_map(runtime);
}

bool runtime_end(struct runtime *runtime, uint64_t time)
{
	bool done;

	runtime->map.life.last = runtime->dump.life.last = time;
	runtime->tried_memory = true;
	done = runtime_read(runtime, UINT64_MAX) && finish_map(runtime);
	runtime->read_at = UINT64_MAX;
	home_close(&runtime->home);
	close_fd(&runtime->memory);
	close_fd(&runtime->watch);
	close_fd(&runtime->map.fd);
	return done;
}

const struct code_log *runtime_log(const struct runtime *runtime)
{
	return runtime->dump.history.live ? &runtime->dump : &runtime->map;
}

bool runtime_peek(struct runtime *runtime, uint64_t address, void *bytes, size_t size)
{
	return memory_of(runtime) >= 0 && read_at(runtime->memory, bytes, size, address);
}

struct code_print runtime_print(struct runtime *runtime, uint64_t address)
{
	uint64_t page = address - address % SMALLEST_PAGE;
	struct code_print print = {
		.range = { .start = address - MIN(address - page, PRINT_SIZE / 2),
			   .end = MIN(address + PRINT_SIZE / 2, page + SMALLEST_PAGE) }
	};

	if (print.range.end <= print.range.start ||
	    !runtime_peek(runtime, print.range.start, print.bytes,
			  print.range.end - print.range.start))
		print.range = (struct range){};
	return print;
}

/* Counts where the print differs from the bytes of a range, as far as they overlap. */
static size_t count_changes(const struct code_print *print, struct range range,
			    const uint8_t *bytes)
{
	size_t changes = 0;

	for (uint64_t at = MAX(print->range.start, range.start);
	     at < MIN(print->range.end, range.end); at++)
		changes += print->bytes[at - print->range.start] != bytes[at - range.start];
	return changes;
}

bool prints_differ(const struct code_print *a, const struct code_print *b)
{
	return count_changes(a, b->range, b->bytes) > MOST_PATCHED_BYTES;
}

/* A snapshot names what was there at one moment, so the code that was hit must be tied to that. */
static enum verdict judge_by_snapshot(const struct code_log *log, const struct visits *visits,
				      const struct jit_code **found)
{
	const struct jit_code *code = history_latest(&log->history, visits->address);
	bool is_same;

	if (!code)
		return visits->is_replaced ? VERDICT_UNKNOWN : VERDICT_OPEN;
	if (code->bytes.left && visits->print.range.end)
		is_same = visits->same_at && count_changes(&visits->print, code->range,
							   code->bytes.at) <= MOST_PATCHED_BYTES;
	else
		is_same = !visits->is_replaced && visits->same_at &&
			  visits->same_at + SNAPSHOT_GRACE_NS >= code->born.last &&
			  visits->when.first <= code->born.last + SNAPSHOT_GRACE_NS;
	*found = code;
	return is_same ? VERDICT_FOUND : visits->is_replaced ? VERDICT_UNKNOWN : VERDICT_OPEN;
}

/* Without the end of a jitdump, its copy of the code can still show that it is what ran. */
static bool is_as_dumped(const struct code_log *log, const struct jit_code *code,
			 const struct visits *visits)
{
	const struct code_print *print = &visits->print;
	struct range both = { .start = MAX(print->range.start, code->range.start),
			      .end = MIN(print->range.end, code->range.end) };
	uint8_t bytes[PRINT_SIZE];

	return code->dumped_at && visits->same_at && both.start < both.end &&
	       read_at(log->fd, bytes, both.end - both.start,
		       code->dumped_at + (both.start - code->range.start)) &&
	       !count_changes(print, both, bytes);
}

/* Only what a child has not overwritten is its parent's, and as that was when they parted. */
static enum verdict judge_by_parent(struct runtime *runtime, const struct visits *visits,
				    bool is_final, const struct jit_code **code)
{
	struct code_print theirs = runtime_print(runtime->parent, visits->address);
	struct visits then = *visits;

	if (!visits->same_at || prints_differ(&visits->print, &theirs) ||
	    !runtime_read(runtime->parent, runtime->forked_at))
		return VERDICT_OPEN;
	then.when = (struct period){ .first = runtime->forked_at, .last = runtime->forked_at };
	return runtime_judge(runtime->parent, &then, is_final, code) == VERDICT_FOUND ?
		       VERDICT_FOUND :
		       VERDICT_OPEN;
}

static bool is_inherited(const struct runtime *runtime, uint64_t address)
{
	const struct jit_code *code =
		runtime->parent ? history_latest(&runtime_log(runtime->parent)->history, address) :
				  NULL;

	return code && code->born.first <= runtime->forked_at;
}

enum verdict runtime_judge(struct runtime *runtime, const struct visits *visits, bool is_final,
			   const struct jit_code **code)
{
	const struct code_log *log = runtime_log(runtime);
	bool is_known = log->known_until >= visits->when.last, is_contested;

	if (log->kind == LOG_SNAPSHOT)
		return judge_by_snapshot(log, visits, code);
	if (!is_known && !is_final)
		return VERDICT_OPEN;
	*code = history_find(&log->history, visits->address, visits->when, &is_contested);
	if (is_contested)
		return VERDICT_UNKNOWN;
	if (*code && !is_known)
		return is_as_dumped(log, *code, visits) ? VERDICT_FOUND : VERDICT_UNKNOWN;
	if (*code && (*code)->born.last <= visits->when.first)
		return VERDICT_FOUND;
	if (*code && is_inherited(runtime, visits->address))
		return VERDICT_UNKNOWN;
	if (*code && visits->same_at && !visits->is_replaced)
		return VERDICT_FOUND;
	if (!*code && is_known && runtime->parent &&
	    judge_by_parent(runtime, visits, is_final, code) == VERDICT_FOUND)
		return VERDICT_FOUND;
	if (visits->is_replaced || !visits->same_at)
		return *code && (*code)->born.last <= visits->same_at ? VERDICT_FOUND :
									VERDICT_UNKNOWN;
	if (is_inherited(runtime, visits->address))
		return VERDICT_OPEN;
	/* It may be announced after it has run, or only at exit. The next such is what was hit. */
	*code = history_find(
		&log->history, visits->address,
		(struct period){ .first = visits->when.first, .last = log->known_until },
		&is_contested);
	if (*code && (*code)->born.first > visits->same_at + SNAPSHOT_GRACE_NS)
		return VERDICT_OPEN;
	return *code ? VERDICT_FOUND : is_contested ? VERDICT_UNKNOWN : VERDICT_OPEN;
}
