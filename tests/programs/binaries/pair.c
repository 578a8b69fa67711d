/* A library for samples that tests write. The offsets of its functions are their addresses. */
int inner(int x)
{
	return x * x;
}

int outer(int x)
{
	return -x;
}
