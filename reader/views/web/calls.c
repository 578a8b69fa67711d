#include "reader/views/web/calls.h"

bool calls_init(struct calls *calls)
{
	calls_free(calls);
	return vec_extend(&calls->nodes, CALLS_ROOT + 1);
}

bool calls_step(struct calls *calls, uint32_t *node, uint32_t frame)
{
	struct call call = { .parent = *node, .frame = frame };

	*node = map_get(&calls->children, call.parent, frame);
	if (*node)
		return true;
	*node = calls->nodes.len;
	return vec_push(&calls->nodes, call) &&
	       map_put(&calls->children, call.parent, frame, *node);
}

void calls_free(struct calls *calls)
{
	vec_free(&calls->nodes);
	map_free(&calls->children);
	*calls = (struct calls){};
}

enum frame_kind frame_kind_of(const struct dso *dso)
{
	if (!dso->binary)
		return FRAME_OTHER;
	switch (dso->binary->record.kind) {
	case OBJECT_KERNEL:
	case OBJECT_MODULE:
		return FRAME_KERNEL;
	case OBJECT_VDSO:
		return FRAME_LIBRARY;
	case OBJECT_ANONYMOUS:
		return FRAME_JIT;
	default:
		return strstr(dso->base_name, ".so") ? FRAME_LIBRARY : FRAME_PROGRAM;
	}
}
