/*
 * libtr: reads and writes the traces of the tr profiler. Build with `pkg-config tr`.
 *
 * Nothing here prints or exits. A function that fails says why in its `error`, which may be NULL.
 * A handle serves one thread at a time; different handles may be used at once.
 *
 * So that programs keep working with later releases:
 *  - A struct that you fill in starts with its `size`. Zero it, and set that to its sizeof. Zero is
 *    the default of every field. A library that is older than a field refuses all but zero there.
 *  - A struct that the library fills in gains fields at its end, and so is never in an array.
 *  - Enums and flags gain values. Pass over those that you do not know.
 */
#ifndef TR_TRACE_H
#define TR_TRACE_H

#include <stddef.h>
#include <stdint.h>

/* Goes up in each release that adds to this file. */
#define TR_TRACE_API 1

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* A sentence for people, such as "old.dat: No such file or directory". It never grows. */
struct tr_error {
	char text[1024];
};

/* The release of the library that is running, such as "0.1.0". */
const char *tr_version(void);

/* What the weight of a sample measures. */
enum tr_unit {
	TR_UNIT_COUNT = 0,
	TR_UNIT_NS = 1,
	TR_UNIT_BYTES = 2
};

/*
 * Reading. No string that the library gives is NULL unless that is said; one that is not known is
 * empty. Strings come from files, so they may hold control characters, and need not be UTF-8.
 */

struct tr_reader;

/* Stacks keep the native frames of Python's interpreter, as with `tr report --interpreter`. */
#define TR_READ_INTERPRETER 1u

struct tr_reader_options {
	size_t size;
	/* Hears of all that is missing from the trace, and of binaries that were not found. Calls
	 * never overlap, but may come from other threads while one of your calls is under way. */
	void (*warning)(void *context, const char *text);
	void *context;
	/* More directories to look for binaries and debug files under; it ends in NULL. */
	const char *const *search;
	/* Another directory to look for recorded paths under. */
	const char *sysroot;
	uint64_t flags;
};

struct tr_summary {
	uint64_t samples, marks; /* the events of each kind that a walk gives */
	uint64_t lost;		 /* samples and marks that the recorder could not keep */
	uint64_t cut_stacks;
	uint64_t first_ns, last_ns; /* on the clock of the events */
	int64_t epoch_ns;	    /* add it to a time to get that since 1970; 0 if not known */
	uint64_t complete;	    /* 0 if the trace is unfinished or damaged */
};

enum tr_event_kind {
	TR_EVENT_SAMPLE = 0,
	TR_EVENT_MARK = 1, /* this and the rest are hits of markers, probes and tracepoints */
	TR_EVENT_BEGIN = 2,
	TR_EVENT_END = 3,
	TR_EVENT_COUNTER = 4
};

#define TR_CPU_UNKNOWN UINT32_MAX

/* Of an event or a sample: it has outer frames that are not known. */
#define TR_STACK_CUT 1u

struct tr_event {
	uint64_t time_ns;
	uint64_t weight; /* what a sample stands for; 1 for a hit */
	uint32_t kind;	 /* enum tr_event_kind */
	uint32_t unit;	 /* enum tr_unit */
	uint32_t flags;
	uint32_t pid, tid, cpu;
	uint32_t run;	  /* from 0; runs of a repeated or merged recording may have equal pids */
	uint32_t depth;	  /* the number of frames */
	const char *name; /* "cpu-clock", "shop:order" */
	const char *host, *comm;
	const char *text; /* of a hit: its format with its arguments */
};

/* It was inlined into the next frame, and has the same address. */
#define TR_FRAME_INLINED 1u
/* No name is known, and `function` is made from an address. */
#define TR_FRAME_UNNAMED 2u

struct tr_frame {
	/* Within the instruction, in the binary's own terms, as addr2line takes it. */
	uint64_t address;
	uint32_t flags;
	uint32_t line;	      /* or 0 */
	const char *function; /* demangled, without parameters, as reports show it */
	const char *symbol;   /* as the linker knows it; tabs part those of folded functions */
	const char *file;
	const char *binary;   /* the path that was recorded */
	const char *build_id; /* in hexadecimal */
};

enum tr_value_type {
	TR_VALUE_SIGNED = 0,
	TR_VALUE_UNSIGNED = 1,
	TR_VALUE_REAL = 2,
	TR_VALUE_STRING = 3
};

struct tr_value {
	uint32_t type; /* enum tr_value_type */
	union {
		int64_t i;
		uint64_t u;
		double real;
		const char *string; /* NULL if the program gave NULL */
	} as;
};

/*
 * Opens a trace or a bundle, finds its binaries and names its frames. `path` may also be "-" or
 * BUNDLE:TRACE. `options` may be NULL, and need not outlive the call. NULL on failure; damage and
 * missing binaries are only warnings.
 */
struct tr_reader *tr_reader_open(const char *path, const struct tr_reader_options *options,
				 struct tr_error *error);
/* Takes NULL too. */
void tr_reader_close(struct tr_reader *reader);

/* Lasts as long as the reader. */
const struct tr_summary *tr_reader_summary(const struct tr_reader *reader);

/*
 * Calls `visit` for each event in time order, until it gives other than 0. The result is 0 at the
 * end, 1 if `visit` stopped it, and -1 on failure. Each walk starts from the first event. The event
 * and its values last until `visit` returns, which it must: it may not throw or jump out.
 */
int tr_reader_walk(struct tr_reader *reader,
		   int (*visit)(void *context, const struct tr_event *event), void *context,
		   struct tr_error *error);

/*
 * The innermost frame is 0; NULL past the last. A frame lasts as long as the reader, and the same
 * place in the same binary is the same pointer each time.
 */
const struct tr_frame *tr_event_frame(const struct tr_event *event, size_t index);
/* The arguments of a hit; NULL past the last. A kernel tracepoint has only its text. */
const struct tr_value *tr_event_value(const struct tr_event *event, size_t index);

/*
 * Writing. Event types, binaries and frames are defined once, and then named by their ids. An id is
 * never 0, which means failure; other functions give 0, or -1 on failure. A call that is refused
 * for its arguments changes nothing. After a failure to write, all later calls fail with it.
 */

struct tr_writer;

struct tr_writer_options {
	size_t size;
	const char *producer; /* your program and its version */
	const char *host;     /* this machine if NULL */
	/* The time since 1970 at which your clock read 0. If 0, it is this CLOCK_MONOTONIC. */
	int64_t epoch_ns;
};

struct tr_sample {
	size_t size;
	const uint32_t *frames; /* innermost first */
	const char *comm;
	uint64_t time_ns; /* above 0; samples may come in any order */
	uint64_t weight;  /* the period of its type if 0 */
	uint32_t type;
	uint32_t depth; /* at most 32,768 */
	uint32_t pid, tid, cpu;
	uint32_t flags;
};

/* `fd` may be a pipe or a socket. It stays yours, to close after the writer. NULL on failure. */
struct tr_writer *tr_writer_open(int fd, const struct tr_writer_options *options,
				 struct tr_error *error);
/* Finishes the trace, and frees the writer whatever the result. Takes NULL too. */
int tr_writer_close(struct tr_writer *writer, struct tr_error *error);

/* A kind of sample, such as "cpu-clock". `period` is the weight of each, or 0 if that varies. */
uint32_t tr_writer_type(struct tr_writer *writer, const char *name, uint32_t unit, uint64_t period,
			struct tr_error *error);

/*
 * A frame that you name yourself, as an interpreter would. `module` is what reports show as its
 * binary, and `file` may be NULL. Equal arguments give the same id.
 */
uint32_t tr_writer_function(struct tr_writer *writer, const char *module, const char *function,
			    const char *file, uint32_t line, struct tr_error *error);

/* An ELF file. Its identity is taken now, and readers take names from no file that differs. */
uint32_t tr_writer_binary(struct tr_writer *writer, const char *path, struct tr_error *error);
/*
 * A frame that readers will name from a binary. `address` is as in struct tr_frame, so take 1 from
 * a return address. Equal arguments give the same id.
 */
uint32_t tr_writer_address(struct tr_writer *writer, uint32_t binary, uint64_t address,
			   struct tr_error *error);

int tr_writer_sample(struct tr_writer *writer, const struct tr_sample *sample,
		     struct tr_error *error);
/* Tells readers of samples that you had to drop. */
int tr_writer_lost(struct tr_writer *writer, uint32_t type, uint64_t time_ns, uint64_t count,
		   struct tr_error *error);
/* Writes out what is waiting, which then survives a crash. It also happens as samples pile up. */
int tr_writer_flush(struct tr_writer *writer, struct tr_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
