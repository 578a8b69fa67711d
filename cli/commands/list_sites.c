#include "cli/commands/list_sites.h"

#include <inttypes.h>

#include "base/text.h"

#define MAX_NAME_COLUMN 48

static int compare_events(const struct probe_site *a, const struct probe_site *b)
{
	return strcmp(a->provider, b->provider) ?:
		       strcmp(a->name, b->name) ?:
						  strcmp(a->path, b->path);
}

static int compare_sites(const void *left, const void *right)
{
	const struct probe_site *a = left, *b = right;

	return compare_events(a, b) ?: COMPARE(a->offset, b->offset);
}

static size_t name_width(const struct probe_site *site)
{
	return MIN(text_width(site->provider) + 1 + text_width(site->name), MAX_NAME_COLUMN);
}

static void print_event(const struct probe_site *site, size_t width)
{
	text_put(stdout, site->provider);
	putchar(':');
	text_put(stdout, site->name);
	printf("%*s  %-9s  ", (int)(width - name_width(site)), "", probe_kind_name(site->kind));
	text_put(stdout, site->path);
}

static void print_details(const struct probe_site *site)
{
	if (!probe_is_kernel(site->kind)) {
		if (site->build_id.len)
			printf("#%.12s", cookie_hex(&site->build_id).text);
		printf("  0x%" PRIx64, site->offset);
	}
	if (site->semaphore)
		printf("(0x%" PRIx64 ")", site->semaphore);
	if (*site->arguments) {
		fputs("  ", stdout);
		text_put(stdout, site->arguments);
	}
}

void sites_print(struct probe_sites *sites, bool by_name)
{
	size_t width = 0;

	vec_sort(sites, compare_sites);
	vec_each (site, sites)
		width = MAX(width, name_width(site));
	for (size_t first = 0, end = 1; first < sites->len; first = end++) {
		const struct probe_site *site = &sites->at[first];

		while (by_name && end < sites->len && !compare_events(site, &sites->at[end]))
			end++;
		print_event(site, width);
		if (!by_name)
			print_details(site);
		if (end - first > 1)
			printf("  (%zu sites)", end - first);
		putchar('\n');
	}
}

static void write_members(struct json *json, const struct probe_site *site)
{
	json_string(json, "name", path_printf("%s:%s", site->provider, site->name).text);
	json_string(json, "kind", probe_kind_name(site->kind));
	json_string(json, "path", site->path);
	json_optional(json, "build_id", cookie_hex(&site->build_id).text);
	json_uint(json, "address", site->address);
	json_uint(json, "offset", site->offset);
	json_uint(json, "semaphore", site->semaphore);
	json_string(json, "arguments", site->arguments);
}

void sites_json(struct json *json, const char *key, struct probe_sites *sites)
{
	vec_sort(sites, compare_sites);
	json_array(json, key);
	vec_each (site, sites) {
		json_object(json, NULL);
		write_members(json, site);
		json_end_object(json);
	}
	json_end_array(json);
}

void sites_show(struct probe_sites *sites, bool as_json)
{
	struct json json = { .out = stdout, .line_depth = 2 };

	if (!as_json) {
		sites_print(sites, false);
		return;
	}
	json_object(&json, NULL);
	sites_json(&json, "sites", sites);
	json_end_object(&json);
}

/* False when out of memory. */
static bool show_probe(const struct saved_probe *probe, bool is_shared, size_t width,
		       struct json *json)
{
	bool lacks_memory = false, is_stale = !saved_fits(probe, probe->site.path, &lacks_memory);

	if (lacks_memory)
		return false;
	if (json) {
		json_object(json, NULL);
		write_members(json, &probe->site);
		json_string(json, "function", probe->place);
		json_bool(json, "stale", is_stale);
		json_bool(json, "system", is_shared);
		json_end_object(json);
		return true;
	}
	print_event(&probe->site, width);
	print_details(&probe->site);
	if (!probe_is_kernel(probe->site.kind)) {
		fputs("  in ", stdout);
		text_put(stdout, probe->place);
	}
	printf("%s%s\n", is_shared ? "  (system)" : "", is_stale ? "  (for another build)" : "");
	return true;
}

/* Leaves only those that pass, and widens the column for their names. */
static void sift(struct saved_probes *saved, const struct saved_filter *filter, size_t *width)
{
	vec_retain(probe, saved,
		   (probe_is_kernel(probe->site.kind) ? filter->kprobes : filter->uprobes) &&
			   probe_query_matches(&filter->query, &probe->site));
	vec_each (probe, saved)
		*width = MAX(*width, name_width(&probe->site));
}

bool saved_show(const struct probe_cache *cache, const struct saved_filter *filter,
		struct json *json, struct error *err)
{
	AUTO(saved_free) struct saved_probes own = {}, shared = {};
	size_t width = 0;

	if (!probe_cache_list_saved(cache, &own, &shared, err))
		return false;
	sift(&own, filter, &width);
	sift(&shared, filter, &width);
	if (json)
		json_array(json, "probes");
	vec_each (probe, &own)
		if (!show_probe(probe, false, width, json))
			return fail_memory(err);
	vec_each (probe, &shared)
		if (!show_probe(probe, true, width, json))
			return fail_memory(err);
	if (json)
		json_end_array(json);
	return true;
}
