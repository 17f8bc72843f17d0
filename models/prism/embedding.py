"""Each feature embedded on its own (eq. 1-3)."""

import torch
from torch import Tensor, nn

from fedsim.core.schema import Feature, Schema
from fedsim.models.batch import Batch
from fedsim.models.layers.grouped_gru import GroupedGRU


class Channels(nn.Module):
    """Spreads each feature over the same number of channels: a number in the first, a category one-hot."""

    numeric: Tensor
    codes: Tensor

    def __init__(self, features: tuple[Feature, ...]) -> None:
        super().__init__()
        self.count = max([1, *(len(feature.categories) for feature in features)])
        numeric = torch.tensor([not feature.categories for feature in features], dtype=torch.bool)[:, None]
        codes = torch.where(numeric, torch.nan, torch.arange(self.count))
        self.register_buffer("numeric", numeric.float(), persistent=False)
        self.register_buffer("codes", codes[:, :, None], persistent=False)

    def forward(self, values: Tensor, extra: Tensor | None = None) -> Tensor:
        """From [..., feature, sample] to [..., feature, channel, sample], and `extra` as a last channel."""
        spread = values.new_empty(*values.shape[:-1], self.count + (extra is not None), values.shape[-1])
        torch.eq(values.unsqueeze(-2), self.codes, out=spread[..., : self.count, :])
        spread[..., 0, :].addcmul_(values, self.numeric)
        if extra is not None:
            spread[..., -1, :] = extra
        return spread


class FeatureEmbedding(nn.Module):
    def __init__(self, schema: Schema, size: int, mask_input: bool) -> None:
        super().__init__()
        self.mask_input = mask_input
        self.series_channels, self.static_channels = Channels(schema.series), Channels(schema.static)
        self.recurrent = GroupedGRU(len(schema.series), self.series_channels.count + mask_input, size)
        self.static_weight = nn.Parameter(
            torch.empty(len(schema.static), size, self.static_channels.count).uniform_(-1, 1)
        )
        self.static_bias = nn.Parameter(torch.zeros(len(schema.static), size, 1))

    def forward(self, batch: Batch) -> Tensor:
        """h, as [step, feature, size, sample], with the series before the static features."""
        observed = (batch.gaps == 0).permute(1, 2, 0) if self.mask_input else None
        series = self.recurrent(self.series_channels(batch.series.permute(1, 2, 0).contiguous(), observed))
        static = self.static_weight @ self.static_channels(batch.static.T) + self.static_bias
        return torch.cat([series, static.expand(len(series), -1, -1, -1)], dim=1)
