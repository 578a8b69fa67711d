#include "reader/profile/wall.h"

static bool is_kernel(const struct function *function)
{
	const struct binary *binary = function->dso->binary;

	return binary &&
	       (binary->record.kind == OBJECT_KERNEL || binary->record.kind == OBJECT_MODULE);
}

static bool is_system(const struct function *function)
{
	static const char *const libraries[] = { "libc.",   "libc-",	  "libpthread", "ld-",
						 "libc++.", "libstdc++.", "[vdso]" };

	if (!function->dso->binary || is_kernel(function))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (starts_with(function->dso->base_name, libraries[i]))
			return true;
	return false;
}

size_t bucket_self_depth(const struct profile *profile, const struct bucket *bucket,
			 const struct frame_list *stack)
{
	if (context_state(&profile->contexts.at[bucket->context]) <= STATE_RUNNING)
		return 0;
	for (size_t i = 0; i < stack->len; i++)
		if (!is_system(stack->at[i]->function))
			return i;
	for (size_t i = 0; i < stack->len; i++)
		if (!is_kernel(stack->at[i]->function))
			return i;
	return 0;
}
