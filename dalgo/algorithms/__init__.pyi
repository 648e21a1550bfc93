"""Every algorithm. One more line here gives it YAML, saving, its docs and the contract tests.

Each module is loaded when its algorithm is first asked for.
"""

from .associations.apriori import Apriori as Apriori
from .bayes.naive import BernoulliNB as BernoulliNB
from .bayes.naive import CategoricalNB as CategoricalNB
from .bayes.naive import GaussianNB as GaussianNB
from .bayes.naive import MultinomialNB as MultinomialNB
from .bayes.naive import NaiveBayes as NaiveBayes
from .clustering.agglomerative import AgglomerativeClustering as AgglomerativeClustering
from .clustering.divisive import DivisiveClustering as DivisiveClustering
from .clustering.kcenter import KCenter as KCenter
from .clustering.kmeans import KMeans as KMeans
from .clustering.kmedian import KMedian as KMedian
from .clustering.mixture import GaussianMixture as GaussianMixture
from .clustering.som import SelfOrganizingMap as SelfOrganizingMap
from .ensembles.adaboost import AdaBoostClassifier as AdaBoostClassifier
from .ensembles.bagging import BaggingClassifier as BaggingClassifier
from .ensembles.bagging import BaggingRegressor as BaggingRegressor
from .ensembles.stacking import StackingClassifier as StackingClassifier
from .ensembles.stacking import StackingRegressor as StackingRegressor
from .ensembles.voting import VotingClassifier as VotingClassifier
from .ensembles.voting import VotingRegressor as VotingRegressor
from .experts.games import ZeroSumGame as ZeroSumGame
from .experts.multiplicative import MultiplicativeWeights as MultiplicativeWeights
from .experts.portfolio import OnlinePortfolio as OnlinePortfolio
from .experts.programs import LinearProgram as LinearProgram
from .linear.bayesian import BayesianLinearRegression as BayesianLinearRegression
from .linear.least_squares import LinearRegression as LinearRegression
from .linear.logistic import LogisticRegression as LogisticRegression
from .linear.penalised import ElasticNet as ElasticNet
from .linear.penalised import Lasso as Lasso
from .linear.penalised import Ridge as Ridge
from .meta.best_of import BestOf as BestOf
from .meta.chain import Chain as Chain
from .meta.self_training import SelfTraining as SelfTraining
from .networks.network import BayesianNetwork as BayesianNetwork
from .reduction.lle import LocallyLinearEmbedding as LocallyLinearEmbedding
from .reduction.pca import PCA as PCA
from .reinforcement.q_iteration import QIteration as QIteration
from .stochastic.mlp import MLPClassifier as MLPClassifier
from .stochastic.mlp import MLPRegressor as MLPRegressor
from .stochastic.sgd import SGDClassifier as SGDClassifier
from .stochastic.sgd import SGDRegressor as SGDRegressor
from .svm.kernel import SVC as SVC
from .svm.linear import LinearSVC as LinearSVC
from .trees.boosting import GradientBoostingClassifier as GradientBoostingClassifier
from .trees.boosting import GradientBoostingRegressor as GradientBoostingRegressor
from .trees.decision import DecisionTreeClassifier as DecisionTreeClassifier
from .trees.decision import DecisionTreeRegressor as DecisionTreeRegressor
from .trees.forest import RandomForestClassifier as RandomForestClassifier
from .trees.forest import RandomForestRegressor as RandomForestRegressor
from .trees.id3 import ID3 as ID3
