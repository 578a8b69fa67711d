#include "recorder/core/embedder.h"

#include "dso/symbolize/symbolizer.h"
#include "recorder/runtimes/jit/jit.h"

bool embedder_note(struct embedder *embedder, const struct object *object, uint64_t site)
{
	uint32_t segment = writer_segment(embedder->writer);

	if (embedder->segment != segment) {
		map_free(&embedder->seen);
		map_free(&embedder->written);
		embedder->segment = segment;
	}
	return map_get(&embedder->seen, object->record.id, site) ||
	       (map_put(&embedder->seen, object->record.id, site, 1) &&
		vec_push(&embedder->pending,
			 (struct embedded_site){ .object = object, .offset = site }));
}

static bool embed_kernel(struct embedder *embedder, const struct embedded_site *site,
			 struct error *err)
{
	const struct object_record *object = &site->object->record;
	const struct elsewhere *elsewhere = embedder->kernel->objects->elsewhere;
	uint64_t address = object->base + site->offset;
	struct place place = PLACE_UNKNOWN;
	struct symbol symbol = { .object = object->id, .places = &place, .depth = 1 };

	place.function = elsewhere ? elsewhere->kernel_name(elsewhere->context, site->object,
							    address, &symbol.range) :
				     kallsyms_find(kernel_symbols(embedder->kernel, site->object),
						   address, &symbol.range);
	if (!place.function || symbol.range.start < object->base ||
	    map_get(&embedder->written, object->id, symbol.range.start))
		return true;
	if (!map_put(&embedder->written, object->id, symbol.range.start, 1))
		return fail_memory(err);
	symbol.range.start -= object->base;
	symbol.range.end -= object->base;
	return writer_symbol(embedder->writer, &symbol, err);
}

static struct symbolizer *find_symbolizer(struct embedder *embedder, const struct object *object)
{
	static const struct listener nobody;
	struct dso_files files = { .binary = object->file.fd,
				   .debug = -1,
				   .label = object->record.path };
	struct symbolizer *symbolizer =
		map_get_pointer(&embedder->symbolizers, object->record.id, 0);
	struct error ignored;

	if (symbolizer || object->file.fd < 0)
		return symbolizer;
	symbolizer = symbolizer_open(&files, NAME_FUNCTIONS, &nobody, &ignored);
	if (!symbolizer ||
	    map_put_pointer(&embedder->symbolizers, object->record.id, 0, symbolizer))
		return symbolizer;
	symbolizer_close(symbolizer);
	return NULL;
}

static bool embed_image(struct embedder *embedder, const struct embedded_site *site,
			struct error *err)
{
	struct symbolizer *symbolizer = find_symbolizer(embedder, site->object);
	struct symbol symbol = { .range = { .start = site->offset, .end = site->offset + 1 },
				 .object = site->object->record.id };
	struct places places = {};
	uint64_t address;
	bool done;

	if (!symbolizer || !loads_address(site->object->record.loads, site->offset, &address))
		return true;
	done = symbolizer_lookup(symbolizer, address, &places, err);
	symbol.places = places.at;
	symbol.depth = places.len;
	done = done && (!places.len || writer_symbol(embedder->writer, &symbol, err));
	vec_free(&places);
	return done;
}

static int compare_sites(const void *left, const void *right)
{
	const struct embedded_site *a = left, *b = right;

	return COMPARE(a->object->record.id, b->object->record.id) ?: COMPARE(a->offset, b->offset);
}

bool embedder_flush(struct embedder *embedder, bool wait, struct error *err)
{
	bool has_names = kernel_names_are_ready(embedder->kernel, wait);
	struct jit *jit = embedder->kernel->objects->jit;

	if (jit && !jit_flush(jit, wait, err))
		return false;
	if (!has_names)
		return true;
	vec_sort(&embedder->pending, compare_sites);
	vec_each (site, &embedder->pending)
		if (!(site->object->record.kind == OBJECT_VDSO ? embed_image(embedder, site, err) :
								 embed_kernel(embedder, site, err)))
			return false;
	embedder->pending.len = 0;
	return true;
}

void embedder_free(struct embedder *embedder)
{
	map_each (entry, &embedder->symbolizers)
		symbolizer_close(entry->value.pointer);
	map_free(&embedder->symbolizers);
	map_free(&embedder->seen);
	map_free(&embedder->written);
	vec_free(&embedder->pending);
}
