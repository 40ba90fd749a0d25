"""One x86-64 function's instructions: moving the first ones away, and what the others do."""

from iced_x86 import Code, Decoder, FlowControl, Instruction, Register

from kernscope.formats.tracing.plan import JUMP_BYTES, REACH, Patch

ENDBR64 = b"\xf3\x0f\x1e\xfa"
# Enough for a mark, a jump, and the longest instruction.
HEAD_BYTES = len(ENDBR64) + JUMP_BYTES + 15
TOO_SMALL = "too small to hold a jump"
UNMOVABLE = "its first instructions cannot be moved"
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)
_JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
_ENDS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN)
_JUMP = b"\xe9"
# push %rax; push %rax; lea ADDRESS(%rip), %rax    and then    mov %rax, 8(%rsp); pop %rax
_PUSH_ADDRESS, _PUSHED = b"\x50\x50\x48\x8d\x05", b"\x48\x89\x44\x24\x08\x58"
_CALL_INTO_JUMP = 0x30  # the bits of ModRM in which indirect calls and jumps differ


class _Moved:
    def __init__(self) -> None:
        self.code = bytearray()
        self.links: list[tuple[int, int, int]] = []

    def add(self, before: bytes, target: int, after: bytes = b"") -> None:
        """An instruction that holds the distance to `target`."""
        place = len(self.code) + len(before)
        self.code += before + bytes(4) + after
        self.links.append((place, len(self.code), target))


def patch_for(head: bytes, address: int, size: int) -> Patch | str:
    """The patch for the function that begins with `head`, or why there is none.

    A displaced call returns to the function itself, where an unwinder knows its way.
    """
    skipped = len(ENDBR64) * head.startswith(ENDBR64)
    start, head = address + skipped, head[skipped:size]
    if len(head) < JUMP_BYTES:
        return TOO_SMALL
    decoder, moved = Decoder(64, head, ip=start), _Moved()
    for instruction in decoder:
        flow, end = instruction.flow_control, instruction.next_ip
        raw = head[instruction.ip - start : end - start]
        last = end >= start + JUMP_BYTES
        if flow != FlowControl.NEXT and not _may_move(instruction, last):
            return UNMOVABLE
        if flow in _CALLS:
            moved.add(_PUSH_ADDRESS, end)
            moved.code += _PUSHED
        if flow == FlowControl.INDIRECT_CALL:
            at = raw.index(0xFF) + 1
            raw = raw[:at] + bytes([raw[at] ^ _CALL_INTO_JUMP]) + raw[at + 1 :]
        if flow == FlowControl.CONDITIONAL_BRANCH:
            condition = (raw[-2] if instruction.is_jcc_short else raw[-5]) & 15
            moved.add(bytes([0x0F, 0x80 | condition]), instruction.near_branch_target)
        elif flow in (FlowControl.CALL, FlowControl.UNCONDITIONAL_BRANCH):
            moved.add(_JUMP, instruction.near_branch_target)
        elif instruction.is_ip_rel_memory_operand:
            at = decoder.get_constant_offsets(instruction).displacement_offset
            moved.add(raw[:at], instruction.ip_rel_memory_address, raw[at + 4 :])
        else:
            moved.code += raw
        if last:
            moved.add(_JUMP, end)
            break
    if any(target >= REACH for _, _, target in moved.links):
        return UNMOVABLE
    return Patch(start, bytes(moved.code), moved.links)


def _may_move(instruction: Instruction, last: bool) -> bool:
    """What follows a call or a jump is reached from elsewhere, so it must not be overwritten."""
    flow = instruction.flow_control
    if flow == FlowControl.CONDITIONAL_BRANCH:
        return instruction.is_jcc_short_or_near
    if flow == FlowControl.INDIRECT_CALL:
        on_stack = Register.RSP in (instruction.memory_base, instruction.op0_register)
        return last and instruction.code == Code.CALL_RM64 and not on_stack
    return last and (flow in _ENDS or instruction.code == Code.CALL_REL32_64)


def is_straight(code: bytes, address: int) -> bool:
    """Whether it has no loop and calls nothing, and so takes only nanoseconds."""
    for instruction in Decoder(64, code, ip=address):
        flow = instruction.flow_control
        if flow == FlowControl.NEXT:
            if instruction.is_string_instruction:
                return False
        elif flow in _JUMPS:
            if not instruction.ip < instruction.near_branch_target < address + len(code):
                return False
        elif flow != FlowControl.RETURN:
            return False
    return True


def branch_targets(code: bytes, address: int, until: int) -> set[int] | None:
    """Where its direct jumps and calls lead. None if it cannot be decoded up to `until`."""
    targets = set()
    for instruction in Decoder(64, code, ip=address):
        if instruction.near_branch_target:
            # Recursion is no loop.
            if instruction.near_branch_target != address or not instruction.is_call_near:
                targets.add(instruction.near_branch_target)
        elif instruction.is_invalid:
            return None if instruction.ip < until else targets
    return targets


def may_jump_to(code: bytes, address: int, target: int) -> bool:
    """Whether an instruction starts at `target`, and there is a jump by a table or a pointer."""
    first = Decoder(64, code[:HEAD_BYTES], ip=address)
    return any(instruction.ip == target for instruction in first) and any(
        instruction.flow_control == FlowControl.INDIRECT_BRANCH
        for instruction in Decoder(64, code, ip=address)
    )
