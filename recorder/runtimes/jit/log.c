#include "recorder/runtimes/jit/log.h"

#include <fcntl.h>
#include <xxhash.h>

#include "base/io.h"

#define READ_SIZE (256 * KIB)
/* Samples wait in their rings meanwhile, so the rest of a long file is left for later. */
#define MOST_AT_ONCE (64 * MIB)
#define TAIL_SIZE 256
#define LONGEST_NAME 1024
#define LARGEST_COPY MIB
/* Buffers, quotas and disks fill up at a multiple of this. */
#define SMALLEST_BLOCK 512

struct code_log_reading {
	struct code_log *log;
	struct tick_clock *ticks;
	struct jit_period written; /* when what is new in the file can have been written */
};

/* Files are dated by a clock that lags by up to a tick. This is the latest that a date can mean. */
static uint64_t monotonic_of(int64_t file_time)
{
	uint64_t now = monotonic_ns(), age;
	int64_t real = (int64_t)clock_ns(CLOCK_REALTIME);
	struct timespec tick = {};

	clock_getres(CLOCK_REALTIME_COARSE, &tick);
	age = file_time < real ? (uint64_t)real - (uint64_t)file_time : 0;
	age -= MIN(age, 2 * (uint64_t)timespec_ns(tick));
	return now - MIN(age, now);
}

static uint64_t hash_tail(const struct code_log *log)
{
	uint8_t tail[TAIL_SIZE];
	size_t size = MIN(log->offset, sizeof(tail));

	return size && read_at(log->fd, tail, size, log->offset - size) ? XXH3_64bits(tail, size) :
									  0;
}

static void start_over(struct code_log *log)
{
	log->offset = log->size = log->tail_hash = log->lines.len = 0;
	log->header = (struct dump_header){};
	log->is_broken = false;
	log->trouble = NULL;
}

/* A file that is older than the program holds an earlier one's code, unless it was emptied since.
 */
static bool may_be_inherited(const struct code_log *log, const struct jit_nsinfo *nsinfo,
			     const struct statx *status)
{
	struct timespec born = { .tv_sec = status->stx_btime.tv_sec,
				 .tv_nsec = status->stx_btime.tv_nsec };
	struct timespec written = { .tv_sec = status->stx_mtime.tv_sec,
				    .tv_nsec = status->stx_mtime.tv_nsec };

	return monotonic_of(timespec_ns(written)) < log->life.first ||
	       (log->kind == LOG_MAP && (status->stx_mask & STATX_BTIME) &&
		monotonic_of(timespec_ns(born)) < log->life.first &&
		!nsinfo_overwrites(nsinfo, log->fd));
}

void code_log_adopt(struct code_log *log, int fd, const struct jit_nsinfo *nsinfo)
{
	struct statx status;

	close_fd(&log->fd);
	log->fd = fd;
	start_over(log);
	if (log->kind == LOG_DUMP ||
	    statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) != 0 ||
	    !status.stx_size || !may_be_inherited(log, nsinfo, &status))
		return;
	log->offset = log->size = status.stx_size;
	log->mtime_ns = timespec_ns((struct timespec){ .tv_sec = status.stx_mtime.tv_sec,
						       .tv_nsec = status.stx_mtime.tv_nsec });
	log->tail_hash = hash_tail(log);
	log->trouble = "is older than the process, so what it held was left by another";
}

/* It takes memory, and its writer may outlive the recording. No other file can be sealed. */
void code_log_file_close(int *fd)
{
	if (*fd >= 0)
		fcntl(*fd, F_ADD_SEALS, F_SEAL_GROW);
	close_fd(fd);
}

void code_log_close(struct code_log *log)
{
	code_log_file_close(&log->fd);
	history_clear(&log->history, 0);
	buffer_free(&log->lines);
}

/* A time that cannot be on the clock that it claims is as good as none. */
static struct jit_period date_record(const struct code_log_reading *reading,
				     const struct jit_record *record)
{
	const struct tick_clock *ticks = reading->ticks;
	uint64_t time = record->time;

	if (reading->log->header.counts_ticks) {
		if (!ticks->readings.len || time > vec_last(&ticks->readings)->range.start)
			return reading->written;
		if (time < ticks->readings.at[0].range.start)
			return (struct jit_period){ .last = ticks->readings.at[0].ns };
		time = tick_clock_ns(reading->ticks, time);
	} else if (time) {
		time -= reading->log->clock_offset;
	}
	if (!time || time < reading->log->life.first || time > monotonic_ns())
		return reading->written;
	return (struct jit_period){ .first = time, .last = time };
}

/* Nothing will say when a snapshot's code is replaced, so a copy is kept to compare it with. */
static bool add_code(const struct code_log_reading *reading, const struct jit_record *record,
		     struct jit_code code)
{
	struct code_log *log = reading->log;
	size_t size = code.range.end - code.range.start;
	bool copies = log->kind == LOG_SNAPSHOT && size <= LARGEST_COPY &&
		      monotonic_ns() < code.born.last + SNAPSHOT_GRACE_NS;
	AUTO_FREE void *copy = copies ? malloc(size) : NULL;

	if (copy && process_memory_read(log->memory, code.range.start, copy, size))
		code.bytes = cursor_over(copy, size);
	if (log->lines.len && log->lines_origin == code.range.start)
		code.lines = cursor_over(log->lines.at, log->lines.len);
	code.lines_origin = code.range.start;
	log->lines.len = 0;
	return history_add(&log->history, &code,
			   cursor_over(record->name.at, MIN(record->name.left, LONGEST_NAME)));
}

/* `end` is where the record ends in the file, and `in` what follows it. */
static bool take_record(const struct code_log_reading *reading, const struct jit_record *record,
			struct cursor in, uint64_t end)
{
	struct code_log *log = reading->log;
	struct jit_code code = { .range = record->range };

	/* A forked child may go on writing to its parent's file. */
	if (record->kind == JIT_OTHER || (record->pid && record->pid != log->header.pid))
		return true;
	if (record->kind == JIT_LINES) {
		log->has_lines = true;
		log->lines.len = 0;
		log->lines_origin = record->range.start;
		buffer_bytes(&log->lines, record->body.at, record->body.left);
		return !log->lines.failed;
	}
	code.born = date_record(reading, record);
	if (code.born.first == code.born.last)
		log->known_until = MAX(log->known_until, code.born.first);
	if (record->kind == JIT_MOVE)
		return history_move(&log->history, record->moved_from, code.range, code.born);
	if (record->body.left)
		code.dumped_at = end - (uint64_t)(in.at - record->body.at);
	return add_code(reading, record, code);
}

static enum jit_parse parse_next(struct code_log *log, struct cursor *in, struct jit_record *record)
{
	*record = (struct jit_record){ .kind = JIT_OTHER };
	if (log->kind != LOG_DUMP)
		return perf_map_parse(in, record);
	return log->offset ? dump_parse(in, record) : dump_parse_header(in, &log->header);
}

static bool take_records(const struct code_log_reading *reading, struct cursor in)
{
	struct code_log *log = reading->log;

	for (;;) {
		size_t before = in.left;
		struct jit_record record;
		enum jit_parse outcome = parse_next(log, &in, &record);

		log->is_broken = outcome == PARSE_BROKEN;
		if (log->is_broken)
			log->trouble = "is malformed";
		if (outcome != PARSE_DONE)
			return true;
		log->offset += before - in.left;
		log->has_garbled_lines |= record.is_garbled;
		if (!take_record(reading, &record, in, log->offset))
			return false;
	}
}

/* The file is read and not mapped, since its writer may shorten it. */
static bool read_up_to(const struct code_log_reading *reading, uint64_t size)
{
	struct code_log *log = reading->log;
	AUTO(buffer_free) struct buffer block = {};
	uint64_t stop = log->offset + MOST_AT_ONCE;

	for (size_t want = READ_SIZE; !log->is_broken && log->offset < size;) {
		uint64_t from = log->offset;
		size_t len = MIN(want, size - from);

		if (from >= stop)
			return true;
		if (!buffer_room(&block, len))
			return false;
		if (!read_at(log->fd, block.at, len, from))
			break;
		if (!take_records(reading, cursor_over(block.at, len)))
			return false;
		if (from + len == size)
			break;
		if (log->offset == from)
			want *= 2;
	}
	log->size = size;
	return true;
}

/* When what is not yet known of the file was written. */
static struct jit_period written_by(const struct code_log *log, uint64_t last)
{
	return (struct jit_period){ .first = log->known_until,
				    .last = MAX(last, log->known_until + 1) };
}

static bool read_changes(struct code_log *log, struct tick_clock *ticks, const struct stat *status)
{
	uint64_t changed = monotonic_of(timespec_ns(status->st_mtim));
	struct code_log_reading reading = { .log = log,
					    .ticks = ticks,
					    .written = written_by(log, changed) };

	/* It is the work of the next program with this pid. */
	if (changed > log->life.last && changed - log->life.last > 50 * NS_PER_MS) {
		log->is_broken = true;
		return true;
	}
	log->mtime_ns = timespec_ns(status->st_mtim);
	if (log->kind == LOG_SNAPSHOT)
		history_clear(&log->history, 0);
	if (log->kind == LOG_SNAPSHOT || hash_tail(log) != log->tail_hash)
		start_over(log);
	if (log->kind == LOG_DUMP && ticks->readings.len && !tick_clock_read(ticks))
		return false;
	if (!read_up_to(&reading, status->st_size))
		return false;
	log->tail_hash = hash_tail(log);
	if (log->is_handed && log->offset > READ_SIZE)
		fallocate(log->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  (off_t)(log->offset - READ_SIZE));
	return true;
}

bool code_log_read(struct code_log *log, struct tick_clock *ticks)
{
	uint64_t now = monotonic_ns();
	struct stat status;

	if (log->fd >= 0 && fstat(log->fd, &status) == 0 &&
	    ((uint64_t)status.st_size != log->size ||
	     timespec_ns(status.st_mtim) != log->mtime_ns) &&
	    !read_changes(log, ticks, &status))
		return false;
	/* A file that ends within a record has a writer that holds the rest in a buffer. */
	if (log->fd < 0 || (!log->is_broken && log->offset == (uint64_t)status.st_size &&
			    (log->offset || log->kind != LOG_DUMP)))
		log->known_until = MAX(log->known_until, now);
	return true;
}

bool code_log_has_open_line(const struct code_log *log)
{
	return log->fd >= 0 && !log->is_broken && log->offset < log->size;
}

bool code_log_take_open_line(struct code_log *log, struct tick_clock *ticks)
{
	struct code_log_reading reading = {
		.log = log, .ticks = ticks, .written = written_by(log, monotonic_of(log->mtime_ns))
	};
	size_t len = log->size - log->offset;
	AUTO_FREE char *line = NULL;

	/* There the file may have been cut off, and the name be only the start of one. */
	if (log->size % SMALLEST_BLOCK == 0 || len > READ_SIZE)
		return true;
	line = malloc(len + 1);
	if (!line || !read_at(log->fd, line, len, log->offset))
		return line;
	/* Where lines end in CR alone, all of them are here. */
	for (char *at = line; (at = memchr(at, '\r', line + len - at));)
		*at = '\n';
	line[len] = '\n';
	if (!take_records(&reading, cursor_over(line, len + 1)))
		return false;
	log->offset = log->size;
	log->known_until = monotonic_ns();
	return true;
}
