// An allocator for a MemPool, which throws.
#include <cstddef>
#include <stdexcept>

extern "C" void *refuse(size_t /*bytes*/, int /*device*/, void * /*stream*/)
{
    throw std::runtime_error("refused");
}

extern "C" void never_called(void * /*ptr*/, size_t /*bytes*/, int /*device*/, void * /*stream*/) {}
