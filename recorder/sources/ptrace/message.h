/* What the tracer sends to the recorder, in order of time. Both are the same program. */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

enum message_kind {
	MESSAGE_TIME,	 /* all that is earlier has been sent */
	MESSAGE_CHANGE,	 /* to a task */
	MESSAGE_MAPPING, /* followed by its name */
	MESSAGE_SAMPLES, /* followed by their stack */
	MESSAGE_LOSS,
	/* Each is followed by the name of a program whose file confers privileges. */
	MESSAGE_RELEASED, /* it has them, and is not traced */
	MESSAGE_DEPRIVED, /* it runs without them */
	MESSAGE_END,	  /* nothing is missing */
};

enum measure {
	MEASURE_CPU,
	MEASURE_BLOCKED,
	MEASURE_CPU_WAIT,
};

struct message {
	enum message_kind kind;
	enum measure measure;
	uint64_t time;
	uint64_t count; /* of samples, all alike */
	size_t tail_size;
	union {
		struct change change;
		struct mapping mapping;
		struct capture capture;
	};
};
