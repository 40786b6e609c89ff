"""Knowledge distillation from a teacher's top k words (Tan et al., 2019)."""

from torch import Tensor


def distillation_loss(student: Tensor, teacher: Tensor, k: int, temperature: float) -> Tensor:
    """Return each token's T^2 * cross_entropy(teacher's top k, student), both at temperature T.

    Both are logits or log-probabilities, [..., vocabulary]; the student may have further
    symbols after the teacher's. The teacher is renormalised over its top k.
    """
    best, words = teacher.detach().float().topk(min(k, teacher.size(-1)))
    student_log_probs = (student.float() / temperature).log_softmax(-1).gather(-1, words)
    return -(temperature**2) * ((best / temperature).softmax(-1) * student_log_probs).sum(-1)
