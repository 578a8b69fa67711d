#include "recorder/runtimes/jvm/stubs.h"

#include "recorder/runtimes/jvm/blobs.h"

#define LIST_SYMBOL "_ZN12StubCodeDesc5_listE"
#define MOST_STUBS 2048

/* The words of an entry. Java 8 has a number before the range. */
enum {
	STUB_NEXT,
	STUB_GROUP,
	STUB_NAME,
	STUB_START,
	STUB_WORDS = STUB_START + 3
};

struct named_stub {
	struct range range;
	char name[56];
};

/* New ones are put first. */
static void read_new_stubs(struct jvm_stubs *stubs, const struct jvm *vm)
{
	uint64_t head, words[STUB_WORDS];

	if (!stubs->list || !jvm_read(vm, stubs->list, &head, sizeof(head)))
		return;
	for (uint64_t at = head; at != stubs->newest && stubs->all.len < MOST_STUBS &&
				 jvm_read(vm, at, words, sizeof(words));
	     at = words[STUB_NEXT]) {
		const uint64_t *range = words + STUB_START + (vm->version == 8);
		struct named_stub stub = { .range = { .start = range[0], .end = range[1] } };

		if (jvm_heap_at(vm, stub.range.start) && jvm_heap_at(vm, stub.range.end))
			jvm_read_string(vm, words[STUB_NAME], stub.name, sizeof(stub.name));
		if (!vec_push(&stubs->all, stub))
			break;
	}
	stubs->newest = head;
}

const char *jvm_stubs_name(struct jvm_stubs *stubs, const struct jvm *vm, uint64_t address)
{
	if (!stubs->was_sought)
		stubs->list = jvm_find_variable(vm, LIST_SYMBOL);
	stubs->was_sought = true;
	read_new_stubs(stubs, vm);
	vec_each (stub, &stubs->all)
		if (*stub->name && range_holds(stub->range, address))
			return stub->name;
	return NULL;
}
