#include "base/vec.h"

void *vec_grow(void *at, size_t *cap, size_t need, size_t item_size)
{
	size_t wanted = MAX(MAX(need, 8), *cap * 2);
	void *grown = reallocarray(at, wanted, item_size);

	if (!grown)
		return at;
	*cap = wanted;
	return grown;
}
