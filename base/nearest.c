#include "base/nearest.h"

#define LONGEST 64
#define SHORTEST_START 3

/* The letters to add, drop, replace or swap with a neighbour, worked out a row at a time. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t rows[3][LONGEST + 1] = {}, len = strlen(b), i;

	if (len > LONGEST)
		return SIZE_MAX;
	for (size_t j = 0; j <= len; j++)
		rows[0][j] = j;
	for (i = 1; a[i - 1]; i++) {
		size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *older = rows[(i + 1) % 3];

		row[0] = i;
		for (size_t j = 1; j <= len; j++) {
			row[j] = MIN(above[j - 1] + (a[i - 1] != b[j - 1]),
				     MIN(above[j], row[j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				row[j] = MIN(row[j], older[j - 2] + 1);
		}
	}
	return rows[(i - 1) % 3][len];
}

void nearest_offer(struct nearest *nearest, const char *word)
{
	size_t distance = edit_distance(nearest->typed, word);

	if (nearest->takes_starts && strlen(nearest->typed) >= SHORTEST_START &&
	    starts_with(word, nearest->typed))
		distance = MIN(distance, 1);
	if (distance > (strlen(word) + 2) / 3 || (nearest->best && distance >= nearest->distance))
		return;
	nearest->best = word;
	nearest->distance = distance;
}
