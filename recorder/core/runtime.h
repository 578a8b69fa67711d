/*
 * A runtime turns native frames into those of its language, or puts its own between them. This is
 * all that the pipeline knows of one. It defines objects of its own for its frames, writes their
 * names into the trace, and reads the program's memory through a struct process_memory.
 *
 * What takes no `err` is false only when out of memory.
 */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

/* The start of a runtime's own state, of which a recording has one. */
struct runtime {
	const struct runtime_ops *ops;
	struct objects *objects;
	const struct listener *listener;
	struct runtime *next;
	uint64_t eager_until; /* it wants samples without delay until then */
};

/* The start of its state for one program. A process without one costs the runtime nothing. */
struct runtime_instance {
	struct runtime *runtime;
	struct runtime_instance *next; /* in the same process */
};

/* The perf map or jitdump that a process has begun at that time, at the agent's request. */
struct handed_log {
	uint64_t time;
	uint32_t pid;
	int fd;
	bool is_dump;
};

struct runtime_ops {
	size_t size; /* of its state, which starts as zeroes */
	void (*close)(struct runtime *runtime);

	/* Optional. Whether a file is mapped only to show it to profilers, and holds no code. */
	bool (*is_announcement)(const struct mapping *mapping);
	/* Optional. Hears of each mapping at once, while the process is likely to live. */
	bool (*see_mapping)(struct runtime *runtime, const struct mapping *mapping,
			    const struct object *object);
	/* And again when it takes effect. Here a process gets its instance. */
	bool (*map)(struct runtime *runtime, struct process *process, const struct change *change);
	/* Optional. Hears of it at once too, and may take over its descriptor. */
	bool (*take_log)(struct runtime *runtime, struct handed_log *log);
	bool (*fork)(struct runtime_instance *parent, struct process *child, uint64_t time);
	/* The program has ended, or is no longer followed. The instance is the runtime's to free.
	 */
	void (*leave)(struct runtime_instance *instance, uint64_t time);

	/* Optional. What code that has no file shows of its frame; NULL if it cannot be read. */
	const struct rule *(*trace_generated)(struct runtime_instance *instance,
					      const struct arch *arch, uint64_t address, bool exact,
					      uint64_t time);
	/* Optional. As `step_generated` of a stack_walk, for a capture of that time. */
	bool (*step)(struct runtime_instance *instance, uint64_t time, struct unwind_state *state,
		     struct walked_frame *frame, enum outcome *outcome);
	/* Optional. The same for its `has_frame_record`. */
	bool (*has_frame_record)(struct runtime_instance *instance, uint64_t time, uint64_t address,
				 bool exact, bool *answer);
	/*
	 * Gets the user's frames of each capture, innermost first and each with its stack pointer,
	 * and may replace, add and remove some. Their owners are objects, or NULL. It may find the
	 * stack cut.
	 */
	bool (*rewrite)(struct runtime_instance *instance, const struct capture *capture,
			struct walked_frames *frames, enum stack_end *end, struct error *err);
	/* Has the name of one of its earlier frames written in the current segment too. */
	bool (*restate)(struct runtime *runtime, const struct object *object, uint64_t site,
			struct error *err);
	/* Writes the names that have become known. */
	bool (*flush)(struct runtime *runtime, bool is_final, struct error *err);
};

static inline void runtimes_free(struct runtime *first)
{
	for (struct runtime *each; (each = first); free(each)) {
		first = each->next;
		each->ops->close(each);
	}
}

/* NULL if that runtime has none there. */
static inline struct runtime_instance *process_instance(const struct process *process,
							const struct runtime *runtime)
{
	struct runtime_instance *each = process->instances;

	while (each && each->runtime != runtime)
		each = each->next;
	return each;
}

static inline bool runtime_precedes(const struct runtime *first, const struct runtime *second)
{
	while (first && first != second)
		first = first->next;
	return first;
}

/* Instances are kept in the order of their runtimes. */
static inline void process_add_instance(struct process *process, struct runtime *runtime,
					struct runtime_instance *instance)
{
	struct runtime_instance **link = &process->instances;

	while (*link && !runtime_precedes(runtime, (*link)->runtime))
		link = &(*link)->next;
	*instance = (struct runtime_instance){ .runtime = runtime, .next = *link };
	*link = instance;
}
