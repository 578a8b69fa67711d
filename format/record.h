/*
 * Records: the definitions in metadata chunks and the dated facts in timeline chunks. One table in
 * record.c gives each type's fields, and drives encoding, decoding and printing alike.
 */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/json.h"
#include "format/attributes.h"
#include "format/waits.h"

/* Ids index tables, so a reader must be able to bound them. */
#define MAX_EVENT_ID 0xffff
#define MAX_OBJECT_ID 0xffffff
#define MAX_THREAD_ID 0xfffff
#define MAX_WAIT_ID 0xffffff /* of wakers and of locks */
#define MAX_RUN 0xfffff
/* A writer cuts a longer one. */
#define MAX_STRING MIB

enum record_type {
	RECORD_HOST = 1,
	RECORD_COMMAND = 2,
	RECORD_CLOCK = 3,
	RECORD_STREAM = 4,
	RECORD_EVENT = 5,
	RECORD_OBJECT = 6,
	RECORD_THREAD = 7,
	RECORD_MARKER = 8,
	RECORD_CAVEAT = 9,
	RECORD_ORIGIN = 10,
	RECORD_WAKER = 11,
	RECORD_LOCK = 12,

	RECORD_FIRST_TIMED = 32,
	RECORD_MMAP3 = 32,
	RECORD_FORK = 33,
	RECORD_COMM = 34,
	RECORD_EXIT = 35,
	RECORD_LOSS = 36,
	RECORD_RUN_START = 37,
	RECORD_RUN_END = 38,
	RECORD_COUNT = 39,
	RECORD_USAGE = 40,
	RECORD_RESIDENT = 41,
};

struct host_record {
	const char *name, *kernel, *machine, *cpu_model;
	uint64_t cpus;
};

struct command_record {
	struct strings argv;
	const char *directory, *producer;
};

/* One instant on the trace's clock and on the wall clock. */
struct clock_record {
	const char *name;
	uint64_t time;
	int64_t realtime_ns;
};

/* A producer of events. */
struct stream_record {
	uint64_t id;
	const char *source;
	uint64_t big_endian, pointer_size, long_size;
};

enum event_unit {
	UNIT_COUNT = 0,
	UNIT_NS = 1,
	UNIT_BYTES = 2,
};

enum call_graph {
	CALL_GRAPH_NONE = 0,
	CALL_GRAPH_FP = 1,
	CALL_GRAPH_DWARF = 2,
	CALL_GRAPH_LBR = 3, /* only in imports */
};

enum event_flag {
	EVENT_NO_KERNEL = 1,
	EVENT_NO_USER = 2,
	EVENT_KERNEL_DENIED = 4, /* the kernel was left out for lack of privilege, not by choice */
	EVENT_MARKER = 8,	 /* its hits are marks; its samples, if any, are their stacks */
	EVENT_TRIGGERED = 16,	 /* markers switched it on and off */
	EVENT_WAITING = 32,	 /* a sample is an off-CPU interval, which ended at its time */
	EVENT_MIXED = 64,	 /* it was merged from several rates; its period is the shortest */
	EVENT_PARTIAL = 128,	 /* it was merged, and some of the traces did not have it */
	EVENT_CALLS = 256, /* the last field of each hit numbers the call that it begins or ends */
	EVENT_HEAP = 512,  /* its samples are changes to the heap, as heap.h has them */
};

struct event_record {
	uint64_t id, stream;
	const char *name;
	uint64_t unit;
	uint64_t period;    /* the weight of a sample, or 0 if it varies */
	uint64_t frequency; /* samples a second that were asked for, or 0 */
	uint64_t flags, call_graph, stack_bytes;
	struct attributes attributes; /* those that its samples have, with their usual values */
};

/* The names of the events with EVENT_WAITING: blocked, and ready but waiting for a CPU. */
#define OFF_CPU_EVENT "off-cpu"
#define CPU_WAIT_EVENT "cpu-wait"

/* Makes it the event of the off-CPU intervals in that state. */
static inline void event_set_waiting(struct event_record *event, enum thread_state state)
{
	event->name = state == STATE_READY ? CPU_WAIT_EVENT : OFF_CPU_EVENT;
	event->flags |= EVENT_WAITING;
	attributes_put(&event->attributes, ATTRIBUTE_STATE, state);
}

/* Lets the samples of an event of blocked time say why. */
static inline void event_allow_causes(struct event_record *event)
{
	for (enum attribute kind = ATTRIBUTE_WAKER; kind <= ATTRIBUTE_WAIT; kind++)
		attributes_put(&event->attributes, kind, 0);
}

/* The source of the stream that markers belong to. */
#define MARKER_SOURCE "tr-mark"
/* And that of probes and tracepoints, whose hits are written as those of markers are. */
#define PROBE_SOURCE "tracefs"

enum marker_kind {
	MARKER_PLAIN = 0,
	MARKER_BEGIN = 1,
	MARKER_END = 2,
	MARKER_COUNTER = 3,
	MARKER_TRACEPOINT = 4, /* its format is the kernel's, and its one string is the payload */
};

/* From the letter that stands for it in a program. */
static inline enum marker_kind marker_kind_of(char letter)
{
	return letter == 'b' ? MARKER_BEGIN :
	       letter == 'e' ? MARKER_END :
	       letter == 'c' ? MARKER_COUNTER :
			       MARKER_PLAIN;
}

/* Follows the record of its event. */
struct marker_record {
	uint64_t event, kind;
	const char *format;
	const char
		*types; /* a letter for each field: the arguments, errno for a %m, the counters */
	const char *names, *counters; /* lists, with commas */
};

/* Something that the recording could not see, in a sentence for whoever reads it. */
struct caveat_record {
	const char *event; /* a name, or "" if it concerns all */
	const char *text;
};

/* The flags of events that depend on who recorded, and so differ from origin to origin. */
#define ORIGIN_FLAGS (EVENT_NO_KERNEL | EVENT_KERNEL_DENIED)

/* One of the traces that were merged into this one. */
struct origin_record {
	uint64_t id;
	const char *file;
	uint64_t first_run, runs; /* pieces of one recording have the same */
	uint64_t first, last;	  /* on this trace's clock */
	uint64_t damaged, unfinished, flags;
	struct host_record host;
	struct command_record command;
	struct clock_record clock; /* as it was, which tells one recording from another */
};

enum object_kind {
	OBJECT_FILE = 0,
	OBJECT_KERNEL = 1,
	OBJECT_MODULE = 2,
	OBJECT_VDSO = 3,
	OBJECT_ANONYMOUS = 4,
};

enum object_flag {
	/* No file was shown to be the one that was mapped: only a build-id can identify it. */
	OBJECT_UNPROVEN = 1,
	/* Symbols chunks name its frames, and no file is needed. */
	OBJECT_EMBEDDED = 2,
	/* The recorder left a copy in the store. */
	OBJECT_STORED = 4,
	/* Its embedded names came from a file that may be of another build. */
	OBJECT_UNPROVEN_NAMES = 8,
	/* It stands for a source file that an interpreter ran, whose path it has. */
	OBJECT_SCRIPT = 16,
	/* It holds an interpreter, whose own frames a reader may fold into those of the scripts. */
	OBJECT_INTERPRETER = 32,
};

/* The function of a script's frame that stands for that wait. */
#define GIL_WAIT "[waiting for the GIL]"

struct object_record {
	uint64_t id, kind, flags;
	const char *path;
	struct identity identity;
	uint64_t base; /* of the kernel or a module: the address of offset 0 */
	struct loads loads;
};

struct thread_record {
	uint64_t id, pid, tid;
	const char *comm;
	uint64_t run;
	const char *command; /* its process's, as a shell would take it; NULL or "" if not known */
};

/* Whatever their ids. */
static inline bool thread_equal(const struct thread_record *a, const struct thread_record *b)
{
	return a->pid == b->pid && a->tid == b->tid && a->run == b->run &&
	       streq(a->comm, b->comm) && streq(a->command ?: "", b->command ?: "");
}

struct mmap3_record {
	uint64_t pid, tid, start, length, offset, protection, object;
	const char *filename;
	int64_t mtime_ns;
	struct cookies cookies;
};

/* For RECORD_FORK, RECORD_COMM and RECORD_EXIT, each of which stores some of the fields. */
struct task_record {
	uint64_t pid, tid, parent_pid, parent_tid;
	const char *comm;
	uint64_t exec;
	const char *command; /* of an exec, as in a thread's record */
};

enum loss_kind {
	LOSS_SAMPLES = 0,
	LOSS_TASK_RECORDS = 1,	/* mappings, forks, names and exits */
	LOSS_THROTTLED = 2,	/* counts the times that the kernel paused the event */
	LOSS_MARKER_MEMORY = 3, /* counts runs of hits that a program overwrote */
	LOSS_DAMAGE = 4, /* counts places that were missing in the trace that this is a copy of */
	LOSS_GAP = 5,	 /* counts the nanoseconds from its time in which hits may be missing */
};

struct loss_record {
	uint64_t kind, event, count;
};

/* For RECORD_RUN_START and RECORD_RUN_END. */
struct run_record {
	uint64_t run, pid;
	uint64_t status, user_ns, system_ns;
};

/* The total that an event counted in a run, sampled or not. */
struct count_record {
	uint64_t run, event, count;
};

/* The CPU time of all the recorded tasks in a run, and what the host took from them besides. */
struct usage_record {
	uint64_t run, cpu_ns, stolen_ns;
};

/* A process's RSS now, and its largest so far. Pid 0 has only that of the largest process. */
struct resident_record {
	uint64_t run, pid, bytes, peak_bytes;
};

struct record {
	enum record_type type;
	uint64_t time; /* only from RECORD_FIRST_TIMED on */
	union {
		struct host_record host;
		struct command_record command;
		struct clock_record clock;
		struct stream_record stream;
		struct event_record event;
		struct object_record object;
		struct thread_record thread;
		struct marker_record marker;
		struct caveat_record caveat;
		struct origin_record origin;
		struct waker_record waker;
		struct lock_record lock;
		struct mmap3_record mmap3;
		struct task_record task;
		struct loss_record loss;
		struct run_record run;
		struct count_record count;
		struct usage_record usage;
		struct resident_record resident;
	};
	uint64_t from; /* the origin of a mapping, or of a task's record */
};

static inline bool record_is_timed(const struct record *record)
{
	return record->type >= RECORD_FIRST_TIMED;
}

/* A writer makes these from the samples that it is given, and their ids hold for a segment. */
static inline bool record_is_of_samples(const struct record *record)
{
	return record->type == RECORD_THREAD || record->type == RECORD_WAKER ||
	       record->type == RECORD_LOCK;
}

static inline void string_encode(struct buffer *out, const char *string)
{
	buffer_blob(out, string, string ? strnlen(string, MAX_STRING) : 0);
}

/* Spoils `in` if it is over the limit. NULL when out of memory. */
const char *string_decode(struct cursor *in, struct arena *arena);

/* Whether its type is known and its ids are within their limits. */
bool record_check(const struct record *record, struct error *err);
void record_encode(struct buffer *out, const struct record *record);
/* Strings and lists go into `arena`. A record of a type that is not known gets the type 0. */
bool record_decode(struct cursor *in, struct arena *arena, struct record *record,
		   struct error *err);
/* Copies the record's strings and lists into `arena` and points it there. */
bool record_keep(struct record *record, struct arena *arena);
const char *waker_kind_name(enum waker_kind kind);
const char *record_name(enum record_type type);
/* Writes the fields, other than the time, as members of an object that is open. */
void record_json(struct json *json, const struct record *record);
/* Writes a list that has [object, offset, exact] for each frame. */
void frames_json(struct json *json, const char *key, const struct stack_record *stack);
/* Writes the member "attributes", unless there are none. */
void attributes_json(struct json *json, const struct attributes *attributes);
