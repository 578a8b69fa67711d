#include "recorder/runtimes/runtimes.h"

#include "recorder/core/runtime.h"

extern const struct runtime_ops jvm_runtime_ops, jit_runtime_ops, python_runtime_ops;

/* In the order in which they get a stack. A perf map is for the code that no machine tells of. */
static const struct runtime_ops *const runtimes[] = {
	&jvm_runtime_ops,
	&jit_runtime_ops,
	&python_runtime_ops,
};

bool runtimes_attach(struct objects *objects, const struct listener *listener)
{
	for (size_t i = ARRAY_SIZE(runtimes); i--;) {
		struct runtime *runtime = calloc(1, runtimes[i]->size);

		if (!runtime)
			return false;
		*runtime = (struct runtime){ .ops = runtimes[i],
					     .objects = objects,
					     .listener = listener,
					     .next = objects->runtimes };
		objects->runtimes = runtime;
	}
	return true;
}
