#include "recorder/runtimes/jit/process.h"

#include <fcntl.h>

#include "base/io.h"

/* An inline cache is patched in a constant and in the target of a call. */
#define MOST_PATCHED_BYTES 12

struct jit_process *jit_process_new(struct jit_nsinfo *nsinfo, uint64_t started_at,
				    struct tick_clock *ticks)
{
	struct jit_process *process = calloc(1, sizeof(*process));
	struct code_log log = { .kind = LOG_MAP,
				.fd = -1,
				.life = { .first = started_at, .last = UINT64_MAX } };

	if (!process) {
		nsinfo_close(nsinfo);
		return NULL;
	}
	if (!started_at)
		log.life.first = proc_start_time(nsinfo->pid) ?: monotonic_ns();
	*process = (struct jit_process){ .nsinfo = *nsinfo,
					 .map = log,
					 .dump = log,
					 .ticks = ticks,
					 .memory.pid = nsinfo->pid,
					 .watch = -1,
					 .users = 1 };
	process->map.memory = &process->memory;
	process->dump.kind = LOG_DUMP;
	return process;
}

void jit_process_release(struct jit_process *process)
{
	while (process && !--process->users) {
		struct jit_process *parent = process->parent;

		nsinfo_close(&process->nsinfo);
		code_log_close(&process->map);
		code_log_close(&process->dump);
		process_memory_close(&process->memory);
		close_fd(&process->watch);
		free(process);
		process = parent;
	}
}

static bool is_unlinked(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && !status.st_nlink;
}

static bool read_map(struct jit_process *process)
{
	struct code_log *map = &process->map;
	uint64_t looked_at = monotonic_ns();
	int fd = -1;

	process_memory_open(&process->memory);
	if (!map->is_handed && (map->fd < 0 || is_unlinked(map->fd)))
		fd = nsinfo_open_map(&process->nsinfo, &map->trouble);
	if (fd >= 0)
		code_log_adopt(map, fd, &process->nsinfo);
	if (map->fd < 0) {
		map->known_until = looked_at;
		return true;
	}
	if (!code_log_read(map, process->ticks))
		return false;
	if (!process->tried_watch && code_log_has_open_line(map)) {
		process->tried_watch = true;
		if (nsinfo_writes(&process->nsinfo, map->fd))
			process->watch = nsinfo_watch(&process->nsinfo);
	}
	return true;
}

/* A last line with no newline is whole, unless its writer is still at it or was stopped short. */
static bool finish_map(struct jit_process *process)
{
	struct code_log *map = &process->map;

	return !code_log_has_open_line(map) || nsinfo_writes(&process->nsinfo, map->fd) ||
	       (process->watch >= 0 && nsinfo_was_killed(&process->nsinfo, process->watch)) ||
	       code_log_take_open_line(map, process->ticks);
}

bool jit_process_read(struct jit_process *process, uint64_t time)
{
	if (time < process->read_at)
		return true;
	process->read_at = monotonic_ns();
	if (process->dump.fd >= 0 && !code_log_read(&process->dump, process->ticks))
		return false;
	return read_map(process);
}

bool jit_process_end(struct jit_process *process, uint64_t time)
{
	bool done;

	process->map.life.last = process->dump.life.last = time;
	process->memory.was_tried = true;
	done = jit_process_read(process, UINT64_MAX) && finish_map(process);
	process->read_at = UINT64_MAX;
	nsinfo_close(&process->nsinfo);
	process_memory_close(&process->memory);
	close_fd(&process->watch);
	code_log_file_close(&process->map.fd);
	return done;
}

const struct code_log *jit_process_log(const struct jit_process *process, uint64_t address)
{
	const struct code_log *dump = &process->dump, *map = &process->map;
	bool has_ended = process->read_at == UINT64_MAX;

	if (!dump->history.live || !map->history.live)
		return dump->history.live ? dump : map;
	/* A jitdump's end may be held back or damaged. Only its lines are worth waiting for. */
	if (dump->is_broken || dump->offset < dump->size)
		return (dump->has_lines && !dump->is_broken && !has_ended) ||
				       !history_latest(&map->history, address) ?
			       dump :
			       map;
	return history_latest(&dump->history, address) ? dump : map;
}

struct code_fingerprint jit_process_fingerprint(struct jit_process *process, uint64_t address)
{
	uint64_t page = address - address % SMALLEST_PAGE;
	struct code_fingerprint print = {
		.range = { .start = address - MIN(address - page, FINGERPRINT_SIZE / 2),
			   .end = MIN(address + FINGERPRINT_SIZE / 2, page + SMALLEST_PAGE) }
	};

	if (print.range.end <= print.range.start ||
	    !process_memory_read(&process->memory, print.range.start, print.bytes,
				 print.range.end - print.range.start))
		print.range = (struct range){};
	return print;
}

/* Counts where the print differs from the bytes of a range, as far as they overlap. */
static size_t count_changes(const struct code_fingerprint *print, struct range range,
			    const uint8_t *bytes)
{
	size_t changes = 0;

	for (uint64_t at = MAX(print->range.start, range.start);
	     at < MIN(print->range.end, range.end); at++)
		changes += print->bytes[at - print->range.start] != bytes[at - range.start];
	return changes;
}

bool fingerprints_differ(const struct code_fingerprint *a, const struct code_fingerprint *b)
{
	return count_changes(a, b->range, b->bytes) > MOST_PATCHED_BYTES;
}

/* A snapshot names what was there at one moment, so the code that was hit must be tied to that. */
static enum jit_verdict judge_by_snapshot(const struct code_log *log,
					  const struct jit_visits *visits,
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
			 const struct jit_visits *visits)
{
	const struct code_fingerprint *print = &visits->print;
	struct range both = { .start = MAX(print->range.start, code->range.start),
			      .end = MIN(print->range.end, code->range.end) };
	uint8_t bytes[FINGERPRINT_SIZE];

	return code->dumped_at && visits->same_at && both.start < both.end &&
	       read_at(log->fd, bytes, both.end - both.start,
		       code->dumped_at + (both.start - code->range.start)) &&
	       !count_changes(print, both, bytes);
}

/* Only what a child has not overwritten is its parent's, and as that was when they parted. */
static enum jit_verdict judge_by_parent(struct jit_process *process,
					const struct jit_visits *visits, bool is_final,
					const struct jit_code **code)
{
	struct code_fingerprint theirs = jit_process_fingerprint(process->parent, visits->address);
	struct jit_visits then = *visits;

	if (!visits->same_at || fingerprints_differ(&visits->print, &theirs) ||
	    !jit_process_read(process->parent, process->forked_at))
		return VERDICT_OPEN;
	then.when = (struct jit_period){ .first = process->forked_at, .last = process->forked_at };
	return jit_process_judge(process->parent, &then, is_final, code) == VERDICT_FOUND ?
		       VERDICT_FOUND :
		       VERDICT_OPEN;
}

static bool is_inherited(const struct jit_process *process, uint64_t address)
{
	const struct jit_code *code =
		process->parent ?
			history_latest(&jit_process_log(process->parent, address)->history,
				       address) :
			NULL;

	return code && code->born.first <= process->forked_at;
}

enum jit_verdict jit_process_judge(struct jit_process *process, const struct jit_visits *visits,
				   bool is_final, const struct jit_code **code)
{
	const struct code_log *log = jit_process_log(process, visits->address);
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
	if (*code && is_inherited(process, visits->address))
		return VERDICT_UNKNOWN;
	if (*code && visits->same_at && !visits->is_replaced)
		return VERDICT_FOUND;
	if (!*code && is_known && process->parent &&
	    judge_by_parent(process, visits, is_final, code) == VERDICT_FOUND)
		return VERDICT_FOUND;
	if (visits->is_replaced || !visits->same_at)
		return *code && (*code)->born.last <= visits->same_at ? VERDICT_FOUND :
									VERDICT_UNKNOWN;
	if (is_inherited(process, visits->address))
		return VERDICT_OPEN;
	/* It may be announced after it has run, or only at exit. The next such is what was hit. */
	*code = history_find(
		&log->history, visits->address,
		(struct jit_period){ .first = visits->when.first, .last = log->known_until },
		&is_contested);
	if (*code && (*code)->born.first > visits->same_at + SNAPSHOT_GRACE_NS)
		return VERDICT_OPEN;
	return *code ? VERDICT_FOUND : is_contested ? VERDICT_UNKNOWN : VERDICT_OPEN;
}
