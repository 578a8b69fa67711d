/* Follows a perf map or a jitdump as it grows, and dates what it finds there. */
#pragma once

#include "recorder/host/ticks.h"
#include "recorder/process/proc.h"
#include "recorder/runtimes/jit/history.h"
#include "recorder/runtimes/jit/nsinfo.h"
#include "recorder/runtimes/jit/parse.h"

/* For how long what was seen of code is taken to hold, where nothing announces its end. */
#define SNAPSHOT_GRACE_NS (2 * NS_PER_SECOND)

enum log_kind {
	LOG_MAP,      /* a line is added for each piece of code, before it runs */
	LOG_SNAPSHOT, /* a perf map that is written all at once, of the code that there is then */
	LOG_DUMP,
};

struct code_log {
	enum log_kind kind;
	int fd;
	bool is_handed; /* the agent made the file, and nobody else reads it */
	struct process_memory *memory;
	struct jit_period life; /* of the program */
	const char *trouble;	/* why some of the file is not believed, to follow its name */
	uint64_t known_until;	/* all code that was made by then is in the history */
	struct jit_history history;

	uint64_t offset, size;
	int64_t mtime_ns;
	uint64_t tail_hash; /* of what precedes the offset, to notice that it is written anew */
	bool is_broken, has_garbled_lines, has_lines;
	struct dump_header header;
	int64_t clock_offset; /* of the times in the file, unless it counts ticks */
	struct buffer lines;  /* that wait for their code */
	uint64_t lines_origin;
};

/* Takes over `fd`, in place of any earlier file. */
void code_log_adopt(struct code_log *log, int fd, const struct jit_nsinfo *nsinfo);
/* Reads what has been added. It needs no file. False when out of memory. */
bool code_log_read(struct code_log *log, struct tick_clock *ticks);
/* Whether a perf map has been read up to a last line that has no newline. */
bool code_log_has_open_line(const struct code_log *log);
/* Takes that line as it is, for a map whose writer has finished. False when out of memory. */
bool code_log_take_open_line(struct code_log *log, struct tick_clock *ticks);
void code_log_close(struct code_log *log);
/* Closes a file, which if the agent made it can grow no more. */
void code_log_file_close(int *fd);
