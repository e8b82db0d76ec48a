KERF_OP u32 imin(u32 x, u32 y) { return min(int(x), int(y)); }

KERF_OP u32 imax(u32 x, u32 y) { return max(int(x), int(y)); }

KERF_OP float as_float(u32 bits) { return __uint_as_float(bits); }

KERF_OP u32 as_int(float x) { return __float_as_uint(x); }

KERF_OP char* table_addr(const u32* table) { return (char*)table; }

KERF_OP bool any_lane(bool p) { return __any_sync(0xffffffffu, p); }

KERF_OP void barrier() { __syncthreads(); }

template <int Imm = 0>
KERF_OP u32 load1(char* address) { return *(u32*)(address + Imm); }

template <int Imm = 0>
KERF_OP void load2(u32& x, u32& y, char* address) {
  const uint2 v = *(uint2*)(address + Imm);
  x = v.x, y = v.y;
}

template <int Imm = 0>
KERF_OP void load4(u32& x, u32& y, u32& z, u32& w, char* address) {
  const uint4 v = *(uint4*)(address + Imm);
  x = v.x, y = v.y, z = v.z, w = v.w;
}

template <int Imm = 0>
KERF_OP void store1(char* address, u32 x) { *(u32*)(address + Imm) = x; }

template <int Imm = 0>
KERF_OP void store2(char* address, u32 x, u32 y) { *(uint2*)(address + Imm) = make_uint2(x, y); }

template <int Imm = 0>
KERF_OP void store4(char* address, u32 x, u32 y, u32 z, u32 w) { *(uint4*)(address + Imm) = make_uint4(x, y, z, w); }

template <int Imm = 0>
KERF_OP u32 load_shared1(u32 offset) { return *(u32*)(shared_memory + int(offset) + Imm); }

template <int Imm = 0>
KERF_OP void load_shared2(u32& x, u32& y, u32 offset) {
  const uint2 v = *(uint2*)(shared_memory + int(offset) + Imm);
  x = v.x, y = v.y;
}

template <int Imm = 0>
KERF_OP void load_shared4(u32& x, u32& y, u32& z, u32& w, u32 offset) {
  const uint4 v = *(uint4*)(shared_memory + int(offset) + Imm);
  x = v.x, y = v.y, z = v.z, w = v.w;
}

template <int Imm = 0>
KERF_OP void store_shared1(u32 offset, u32 x) { *(u32*)(shared_memory + int(offset) + Imm) = x; }

template <int Imm = 0>
KERF_OP void store_shared2(u32 offset, u32 x, u32 y) {
  *(uint2*)(shared_memory + int(offset) + Imm) = make_uint2(x, y);
}

template <int Imm = 0>
KERF_OP void store_shared4(u32 offset, u32 x, u32 y, u32 z, u32 w) {
  *(uint4*)(shared_memory + int(offset) + Imm) = make_uint4(x, y, z, w);
}

template <typename... Floats>
KERF_OP void settle(Floats&... sums) {
  const auto pin = [](float& x) { asm volatile("" : "+f"(x) : : "memory"); };
  (pin(sums), ...);
}

template <typename... Words>
KERF_OP void settle_int(Words&... sums) {
  const auto pin = [](u32& x) { asm volatile("" : "+r"(x) : : "memory"); };
  (pin(sums), ...);
}
