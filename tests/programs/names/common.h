/* A private function in a header, which first.c calls and second.c inlines. */
extern volatile int sink;

static inline int shared(int n)
{
	sink = n;
	return sink * 7;
}

int second(int n);
